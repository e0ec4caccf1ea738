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


cdef int64_t evaluate(Call call, int symbol) except -1:
    """Return the value of a name or an expression, which is not negative, or raise a Refusal."""
    cdef Step name = Step(PUSH_NAME, symbol)
    cdef const Step* step = programs[symbol].data() if is_expression(symbol) else &name
    cdef const Step* end = step + max(programs[symbol].size(), 1)
    cdef const Extent* known
    cdef int64_t stack[MAX_OPERANDS]
    cdef int depth = 0
    while step != end:
        if step.operation == PUSH_NUMBER:
            stack[depth] = step.operand
            depth += 1
        elif step.operation == PUSH_NAME:
            known = find_value(call, step.operand)
            if unlikely(known == NULL):
                return refuse_expression(call, symbol, "undetermined", symbol_names[step.operand])
            stack[depth] = known.value
            depth += 1
        else:
            depth -= 1
            if unlikely(not operate(step.operation, &stack[depth - 1], stack[depth])):
                return refuse_expression(call, symbol, "overflow" if stack[depth] else "zero", None)
        step += 1
    return stack[0] if likely(stack[0] >= 0) else refuse_expression(call, symbol, "negative", stack[0])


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


cdef int refuse_expression(Call call, int symbol, str fault, object detail) except -1:
    values = spell_values(call, symbol)
    names = [symbol_names[extent.symbol] for extent in call.extents if not is_expression(extent.symbol)]
    raise Refusal("no value", *_extent_errors.no_value(symbol_names[symbol], values, fault, detail, names))


cdef inline int check_extent(Call call, int symbol, int64_t found) except -1:
    cdef int64_t wanted = evaluate(call, symbol)
    if unlikely(wanted != found):
        raise Refusal("computed", symbol_names[symbol], wanted, spell_values(call, symbol), found)
    return 0


cdef int check_expressions(Call call) except -1:
    """Hold each axis to its expression. It comes last, since a result whose shape is given may settle a name."""
    cdef Extent met = Extent(0, 0, 0, 0)
    try:
        for at in range(call.extents.size()):
            met = call.extents[at]
            if is_expression(met.symbol):
                check_extent(call, met.symbol, met.value)
    except Refusal as refusal:
        call.refuse(met.argument, refusal)
    return 0
