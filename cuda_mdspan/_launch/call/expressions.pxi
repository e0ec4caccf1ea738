"""Works out an expression from a call's extents and integers: in a shape, a result or a launch's configuration."""

cdef extern from *:
    bint sub_overflow "__builtin_sub_overflow"(int64_t, int64_t, int64_t*) noexcept nogil

cdef enum:
    MAX_OPERANDS = 32  # `parse` refuses more.


cdef inline const Extent* find_value(Call call, int symbol) except? NULL:
    """Find a name's value in a plain use, or else in an integer parameter. NULL if it has none."""
    cdef const Extent* known = find_extent(call, symbol)
    return known if known != NULL else find_integer(call, symbol)


cdef const Extent* find_integer(Call call, int symbol) except? NULL:
    cdef int index = 0
    if (constant := call.plan.seek_integers(symbol)) is not None:
        call.extents.push_back(Extent(symbol, NO_ARGUMENT, constant, 0))
    try:
        for index in range(call.count if constant is None else 0):
            if call.arguments[index].leaf.integer_symbol == symbol and call.arguments[index].category != LEFT_OUT:
                meet_extent(call, symbol, index, read_integer(call, index, INT64_MIN), 0)
    except Refusal as refusal:
        call.refuse(index, refusal)
    return find_extent(call, symbol)


cdef inline int64_t evaluate(Call call, int symbol, int index) except -1:
    """Return a symbol's value, for an argument's shape or with NO_ARGUMENT for the launch's configuration."""
    if is_expression(symbol):
        return run_steps(call, symbol, index)
    cdef const Extent* known = find_value(call, symbol)
    if unlikely(known == NULL):
        return refuse_expression(call, symbol, index, "undetermined", symbol)
    return known.value if likely(known.value >= 0) else refuse_expression(call, symbol, index, "negative", known.value)


cdef int64_t run_steps(Call call, int symbol, int index) except -1:
    cdef const Step* step = programs[symbol].data()
    cdef const Step* end = step + programs[symbol].size()
    cdef const Extent* known
    cdef int64_t stack[MAX_OPERANDS]
    cdef int64_t value = 0, right
    cdef int depth = 0
    while step != end:
        right = step.number
        if step.operand == A_NAME:
            known = find_value(call, step.number)
            if unlikely(known == NULL):
                return refuse_expression(call, symbol, index, "undetermined", step.number)
            right = known.value
        elif step.operand == THE_VALUE_SO_FAR:
            depth -= 1
            value, right = stack[depth], value
        if step.operation == LOAD:
            stack[depth], value = value, right
            depth += 1
        elif unlikely(not operate(step.operation, &value, right)):
            return refuse_expression(call, symbol, index, "overflow" if right else "zero", 0)
        step += 1
    return value if likely(value >= 0) else refuse_expression(call, symbol, index, "negative", value)


cdef inline bint operate(Operation operation, int64_t* left, int64_t right) noexcept:
    """Replace `left` with the result, or return False if there is none."""
    if operation == ADD:
        return not add_overflow(left[0], right, left)
    if operation == SUBTRACT:
        return not sub_overflow(left[0], right, left)
    if operation == MULTIPLY:
        return not mul_overflow(left[0], right, left)
    if right == 0 or (right == -1 and left[0] == INT64_MIN):
        return False
    cdef int64_t rest = left[0] % right  # C rounds toward zero.
    cdef bint is_negative = (rest ^ right) < 0
    left[0] = left[0] // right + (0 if rest == 0 else (operation == DIVIDE_UP) - is_negative)
    return True


cdef str spell_values(Call call, int symbol):
    """Say what value each name of an expression has, and where that came from."""
    cdef const Extent* known
    values = []
    for name in dict.fromkeys(_expressions.names_in(_expressions.parse(symbol_names[symbol]))):
        known = find_value(call, symbols[name])
        if known != NULL:
            values.append((name, known.value, spell_source(call, known.argument)))
    return _extent_errors.spell_values(values)


cdef int refuse_expression(Call call, int symbol, int index, str fault, int64_t number) except -1:
    """`number` is a negative value, or the symbol of a name that is undetermined."""
    values, detail = spell_values(call, symbol), symbol_names[number] if fault == "undetermined" else <object>number
    names = [symbol_names[extent.symbol] for extent in call.extents if not is_expression(extent.symbol)]
    facts = _extent_errors.no_value(symbol_names[symbol], values, fault, detail, names)
    if index == NO_ARGUMENT:
        raise _geometry_errors.no_value(call.name, *facts)
    return call.refuse(index, Refusal("no value", *facts))


cdef int refuse_extent(Call call, int symbol, int index, int64_t wanted, int64_t found) except -1:
    return call.refuse(index, Refusal("computed", symbol_names[symbol], wanted, spell_values(call, symbol), found))


cdef inline int check_extent(Call call, int symbol, int index, int64_t found) except -1:
    cdef int64_t wanted = evaluate(call, symbol, index)
    return 0 if likely(wanted == found) else refuse_extent(call, symbol, index, wanted, found)


cdef int check_expressions(Call call) except -1:
    """Hold each axis to its expression. It comes last, since a result whose shape is given may settle a name."""
    for at in range(call.extents.size()):
        if is_expression(call.extents[at].symbol):
            check_extent(call, call.extents[at].symbol, call.extents[at].argument, call.extents[at].value)
    return 0
