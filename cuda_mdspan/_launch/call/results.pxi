"""Completes a call: allocates its results, and gives a number that was left out its extent's value."""

# The order in which they are settled. Each may follow from those before.
cdef enum Turn:
    NUMERIC_SHAPES
    NAMED_SHAPES
    DERIVED_SHAPES
    NUMBERS


cdef inline bint is_plain(Output output) noexcept:
    return output.shape is None and output.dtype is None and output.fill is None


@cython.final
cdef class Allocator:
    """How a leaf's results were last allocated, and what for."""

    cdef object library_of, kind, dtype
    cdef int device
    cdef object library, function, argument
    cdef bint spreads
    cdef int64_t lanes
    cdef tuple shape  # The last that was derived, which the next is likely to equal.


cdef Allocator find_allocator(Call call, const Leaf* leaf, Output output, const Array* first):
    like = output.fill if first == NULL else <object>first.producer
    if not call.allocates():  # The result is only described, and then checked like any array.
        like, first = Abstract, <const Array*>NULL
    cdef int device = NO_DEVICE if first == NULL else first.device
    cdef Allocator found = call.plan.allocators[leaf - call.plan.leaves.data()]
    if found is not None and found.kind is type(like) and found.device == device and found.dtype is output.dtype:
        if first != NULL and found.library_of is output.library_of:
            return found
    found = Allocator.__new__(Allocator)
    found.library_of, found.kind, found.device, found.dtype = output.library_of, type(like), device, output.dtype
    found.library = output.library_of(like, first == NULL or first.memory == HOST)
    found.function, found.argument, found.spreads, found.lanes = found.library.allocator(
        <object>leaf.source, output.dtype)
    if first != NULL:
        call.plan.allocators[leaf - call.plan.leaves.data()] = found
    return found


cdef tuple derive_shape(Call call, int index, Allocator allocator):
    cdef const Leaf* leaf = call.arguments[index].leaf
    cdef const Extent* known
    cdef int64_t rule
    cdef int64_t shape[2 * MAX_RANK + 1]
    cdef int entry, rank = 0
    if leaf.rule_length < 0 and leaf.form != FORM_MDSPAN:
        raise Refusal("no result", "a shape", "Give one: output(shape).")
    for entry in range(leaf.rank if leaf.rule_length < 0 else leaf.rule_length):
        rule = FREE if leaf.rule_length < 0 else leaf.rule[entry]
        known = find_extent(call, encode_name(rule)) if rule < FREE else <const Extent*>NULL
        if known != NULL and known.symbol == ELLIPSIS:
            memcpy(&shape[rank], &call.arguments[known.argument].array.shape[known.axis], known.value * sizeof(int64_t))
            rank += known.value
            continue
        if rule >= 0 or known != NULL:
            shape[rank] = rule if rule >= 0 else known.value
        elif rule != encode_name(ELLIPSIS) and rank < leaf.rank and leaf.axes[rank].static_extent != DYNAMIC:
            shape[rank] = leaf.axes[rank].static_extent
        elif rule < encode_name(ELLIPSIS) and (is_expression(encode_name(rule)) or find_value(call, encode_name(rule))):
            shape[rank] = evaluate(call, encode_name(rule), index)
        else:
            what = f"the extent of axis {rank}" if rule == FREE else f"a value for {symbol_names[encode_name(rule)]}"
            raise Refusal("no result", what, "Give the shape: output(shape).")
        rank += 1
    if not is_shape(allocator.shape, shape, rank):
        allocator.shape = tuple([shape[entry] for entry in range(rank)])
    return allocator.shape


cdef tuple given_shape(Call call, int index):
    cdef Output output = <Output>call.arguments[index].value
    if not output.has_names:
        return output.shape
    return tuple([evaluate(call, symbol_of(each), index) if type(each) is str else each for each in output.shape])


cdef inline bint is_shape(tuple known, const int64_t* shape, int rank) noexcept:
    if known is None or len(known) != rank:
        return False
    for axis in range(rank):
        if small_int(<object>PyTuple_GET_ITEM(known, axis)) != shape[axis]:
            return False
    return True


cdef object allocate(Allocator allocator, tuple shape, object fill):
    cdef bint entered = devices > 1 and enter_if_present(allocator.device)
    try:
        if allocator.spreads and shape:
            result = allocator.function(*shape)
        elif allocator.argument is None:
            result = allocator.function(shape)
        else:
            result = allocator.function(shape, allocator.argument)
        if fill is not None:
            allocator.library.fill(result, fill)
        return result
    finally:
        leave_device(entered)


cdef object pack_fill(Element element, object fill):
    """Return the bytes of the number that a result starts as, or else the array. Records start as 0 or as an array."""
    cdef char[16] data
    if hasattr(fill, "__dlpack__") or type(fill) is Abstract:
        return fill
    if type(fill) is int and fill == 0:
        return b"\0"
    element = lane_of(element)
    try:
        if not (is_integer(element.kind) or is_real(element.kind) or element.kind == KIND_COMPLEX):
            raise Refusal("not a value")
        pack_number(element, fill, classify(fill).category, data)
    except Refusal:
        raise Refusal("fill", f"is {brief(fill)}, which {from_element(element)} cannot hold",
                      "Give a number that it holds, or an array.") from None
    return data[:element.size]


cdef int check_unfilled(Plan plan, const Argument* argument) except -1:
    """Refuse a result with no fill if the kernel adds to what it holds."""
    offset = argument.offset - plan.leaves[argument.position].offset + argument.leaf.handle.offset
    if plan.habits().accumulates(argument.position, offset):
        raise Refusal("no fill")
    plan.overwritten.add(argument.offset)
    return 0


cdef bint ends_with_lanes(const Leaf* leaf, Output output, int64_t lanes) except -1:
    """Whether a given shape is the array's own, with a vector type's axis. Where in doubt it counts vectors."""
    cdef int rank = len(output.shape)
    if not rank or output.shape[rank - 1] != lanes:
        return False
    if leaf.form == FORM_MDSPAN:
        return rank > leaf.rank
    if leaf.rule_length >= 0 and not leaf.has_ellipsis:
        return rank > leaf.rule_length
    return hasattr(output.fill, "__dlpack__") or type(output.fill) is Abstract


cdef int add_result(Call call, int index, const Array* first) except -1:
    cdef Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    cdef Output output = <Output>argument.value
    if not (leaf.takes_array and leaf.writable):
        raise Refusal("not a result")
    call.is_repeatable &= is_plain(output)
    cdef Allocator allocator = find_allocator(call, leaf, output, first)
    cdef tuple shape = derive_shape(call, index, allocator) if output.shape is None else given_shape(call, index)
    if output.shape is not None and allocator.lanes and ends_with_lanes(leaf, output, allocator.lanes):
        shape = shape[:len(shape) - 1]
    if output.fill is not None:
        pack_fill(leaf.element if output.element is None else to_element(output.element), output.fill)
    elif call.plan.habits is not None and argument.offset not in call.plan.overwritten:
        check_unfilled(call.plan, argument)
    result = allocate(allocator, shape, output.fill if call.allocates() else None)
    call.parts.append(result)
    argument.value, argument.origin = <PyObject*>result, RESULT if output.fill is None else FILLED_RESULT
    argument.output = <PyObject*>output
    read_arguments(call, index, index + 1)
    pack_arguments(call, index, index + 1)
    return match_argument(call, index)


cdef int add_number(Call call, int index) except -1:
    cdef Argument* argument = &call.arguments[index]
    cdef const Extent* known = find_extent(call, argument.leaf.extent_symbol)
    if known == NULL:
        raise _argument_errors.missing_argument(call.name, call.plan.signature, argument.position)
    number = <object>known.value
    call.parts.append(number)
    argument.value, argument.category = <PyObject*>number, PYTHON_INT
    return pack_arguments(call, index, index + 1)


cdef inline const Array* first_given(Call call) noexcept:
    """Find the array whose library and device the results take, or NULL."""
    for index in range(call.count):
        if call.arguments[index].outcome == READ and call.arguments[index].origin == GIVEN_ARRAY:
            return &call.arguments[index].array
    return NULL


cdef inline Turn turn_of(Output output) noexcept:
    return DERIVED_SHAPES if output.shape is None else NAMED_SHAPES if output.has_names else NUMERIC_SHAPES


cdef int complete(Call call) except -1:
    """Give each pending argument a value."""
    cdef const Array* first = first_given(call)
    cdef Argument* argument
    cdef int index = 0, turn, first_turn = DERIVED_SHAPES
    for index in range(call.count - 1, -1, -1):
        argument = &call.arguments[index]
        if argument.category == OUTPUT and (<Output>argument.value).shape is not None:
            first_turn = NUMERIC_SHAPES
        elif argument.category == LEFT_OUT and argument.leaf.extent_symbol < 0:
            raise _argument_errors.missing_argument(call.name, call.plan.signature, argument.position)
    try:
        for turn in range(first_turn, NUMBERS + call.plan.has_named_numbers):
            for index in range(call.count):
                argument = &call.arguments[index]
                if argument.category == LEFT_OUT and turn == NUMBERS:
                    add_number(call, index)
                elif argument.category == OUTPUT and turn == turn_of(<Output>argument.value):
                    add_result(call, index, first)
    except Refusal as refusal:
        call.refuse(index, refusal)
    return 0


cdef int check_recorded_results(Call call) except -1:
    """Hold the results that a graph allocated once to what they were sized by, which an input may have changed."""
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.category == FIXED and (<Fixed>argument.value).rule is not None:
            for symbol in (<Fixed>argument.value).integer_symbols:  # The result may now be a name's plain use.
                find_integer(call, symbol)
            for axis, extent in enumerate((<Fixed>argument.value).rule):
                if type(extent) is str:
                    check_extent(call, symbol_of(extent), index, argument.array.shape[axis])
    return 0


cdef object results_of(Call call):
    """Return None, the one result, or a tuple of them."""
    found = None
    cdef list several = None
    for index in range(call.count if call.has_pending else 0):
        if call.arguments[index].origin != GIVEN_ARRAY:
            if found is not None and several is None:
                several = [found]
            found = <object>call.arguments[index].value
            if several is not None:
                several.append(found)
    return found if several is None else tuple(several)
