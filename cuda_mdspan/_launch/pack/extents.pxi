"""Checks that each name has one value in the whole of a call."""

# A name's value in one call, and the argument that gave it. For `...` it is the number of axes.
cdef struct Extent:
    int symbol
    int argument
    int64_t value
    int axis

cdef enum:
    ELLIPSIS = 0

# Names are numbered once for all kernels, so that a launcher can hold them before it knows its kernel's.
cdef list symbol_names = ["..."]
cdef dict symbols = {"...": ELLIPSIS}


cdef int symbol_of(str name) except -1:
    if name not in symbols:
        symbol_names.append(name)
        symbols[name] = len(symbol_names) - 1
    return symbols[name]


cdef inline const Extent* find_extent(Call call, int symbol) noexcept:
    for index in range(call.extents.size()):
        if call.extents[index].symbol == symbol:
            return &call.extents[index]
    return NULL


cdef inline int meet_extent(Call call, int symbol, int index, int64_t value, int axis) except -1:
    cdef const Extent* known = find_extent(call, symbol)
    if known == NULL:
        call.extents.push_back(Extent(symbol, index, value, axis))
    elif known.value != value or (symbol == ELLIPSIS and memcmp(
            &call.arguments[index].array.shape[axis], &call.arguments[known.argument].array.shape[known.axis],
            value * sizeof(int64_t))):
        raise mismatch(call, known[0], Extent(symbol, index, value, axis))
    return 0


cdef tuple shape_of(const Argument* argument):
    if argument.category == TEXTURE:
        return tuple((<TextureBase>argument.value).extents)
    return shape_tuple(&argument.array) if argument.outcome == READ else None


cdef object mismatch(Call call, Extent known, Extent found):
    shapes = [shape_of(&call.arguments[each]) for each in (known.argument, found.argument)]
    first, second = known.value, found.value
    if known.symbol == ELLIPSIS:
        first, second = shapes[0][known.axis:][:first], shapes[1][found.axis:][:second]
    source = call.label(known.argument) + ("" if shapes[0] is None else f" with shape {shapes[0]}")
    return Refusal("mismatch", symbol_names[known.symbol], first, source, second)


cdef int match_rule(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    cdef const Array* array = &argument.array
    cdef int entry, axis = 0, spare = argument.rank - leaf.rule_length
    cdef int64_t rule, value
    if leaf.counts_elements:
        spare = 0
    elif (spare < -1 if leaf.has_ellipsis else spare != 0):
        raise Refusal("rule rank", leaf.rule_length - leaf.has_ellipsis, argument.rank)
    for entry in range(leaf.rule_length):
        rule = leaf.rule[entry]
        if rule == named(ELLIPSIS):
            meet_extent(call, ELLIPSIS, index, spare + 1, axis)
            axis += spare + 1
            continue
        value = element_count(argument) if leaf.counts_elements else array.shape[axis]
        if rule < FREE:
            meet_extent(call, named(rule), index, value, axis)
        elif rule != FREE and rule != value:
            raise Refusal("rule extent", rule, value)
        axis += 1
    return 0


cdef inline int64_t element_count(const Argument* argument) noexcept:
    """As the kernel counts them, also in a Buffer, which has bytes."""
    cdef int64_t count = count_elements(&argument.array, argument.rank)
    return count // argument.leaf.element.size if argument.array.element.kind == KIND_BYTE else count


cdef inline int match_argument(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    if leaf.rule_length >= 0 and (argument.outcome == READ or argument.category == TEXTURE):
        return match_rule(call, index)
    if argument.category == OUTPUT or argument.category == LEFT_OUT:
        return 0
    if leaf.rule_length >= 0 and argument.category != NONE:
        raise Refusal("no shape")
    if leaf.extent_symbol >= 0:
        data = (call.data.data() + argument.offset)[:leaf.size]
        value = int.from_bytes(data, "little", signed=leaf.element.kind != KIND_UINT)
        if not 0 <= value <= INT64_MAX:
            raise Refusal("range", 0, INT64_MAX)
        meet_extent(call, leaf.extent_symbol, index, value, 0)
    return 0


cdef int match_extents(Call call) except -1:
    """Arrays come first, so that a number that disagrees with them is the one that is refused."""
    cdef int index = 0
    call.extents.clear()
    try:
        for index in range(call.count):
            if call.arguments[index].leaf.rule_length >= 0:
                match_argument(call, index)
        for index in range(call.count if call.plan.has_named_numbers else 0):
            if call.arguments[index].leaf.extent_symbol >= 0:
                match_argument(call, index)
    except Refusal as refusal:
        call.refuse(index, refusal)
    return 0
