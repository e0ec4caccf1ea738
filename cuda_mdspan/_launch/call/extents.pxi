"""Checks that each name has one value in the whole of a call."""


cdef inline const Extent* find_extent(Call call, int symbol) noexcept:
    cdef const Extent* known = call.extents.data()
    cdef const Extent* end = known + call.extents.size()
    while known != end and known.symbol != symbol:
        known += 1
    return known if known != end else <const Extent*>NULL


cdef inline int meet_extent(Call call, int symbol, int index, int64_t value, int axis) except -1:
    cdef const Extent* known = find_extent(call, symbol)
    return 0 if known != NULL and known.value == value else add_extent(call, known, symbol, index, value, axis)


cdef int add_extent(Call call, const Extent* known, int symbol, int index, int64_t value, int axis) except -1:
    """Note a first value. An expression may have more, since only its own will tell which of them is wrong."""
    if unlikely(known != NULL) and not is_expression(symbol):
        return refuse_mismatch(call, known[0], Extent(symbol, index, value, axis))
    call.extents.push_back(Extent(symbol, index, value, axis))
    return 0


cdef tuple shape_of(const Argument* argument):
    if argument.category == TEXTURE:
        return tuple((<TextureBase>argument.value).extents)
    return shape_tuple(&argument.array) if argument.outcome == READ else None


cdef str spell_source(Call call, int index):
    """Say which argument gave a name its value."""
    if index == NO_ARGUMENT:
        return "the template's arguments"
    shape = shape_of(&call.arguments[index])
    source = call.label(index) if call.subject is None else call.path(index).lstrip(".")
    return source if shape is None else f"{source} with shape {shape}"


cdef int refuse_mismatch(Call call, Extent known, Extent found) except -1:
    first, second = known.value, found.value
    if known.symbol == ELLIPSIS:
        first = shape_of(&call.arguments[known.argument])[known.axis:][:first]
        second = shape_of(&call.arguments[found.argument])[found.axis:][:second]
    raise Refusal("mismatch", symbol_names[known.symbol], first, spell_source(call, known.argument), second)


cdef inline int match_axes(Call call, int index, const int64_t* rule, int count, int axis) except -1:
    """Holds `count` axes, from `axis` on, to as many entries of a rule."""
    cdef const int64_t* shape = call.arguments[index].array.shape
    cdef int entry
    for entry in range(count):
        match_entry(call, index, rule[entry], shape[axis + entry], axis + entry)
    return 0


cdef inline int match_entry(Call call, int index, int64_t rule, int64_t value, int axis) except -1:
    if rule < FREE:
        return meet_extent(call, encode_name(rule), index, value, axis)
    return 0 if rule == FREE or rule == value else refuse_rule("rule extent", rule, value)


cdef int refuse_rule(const char* rule, int64_t wanted, int64_t found) except -1:
    raise Refusal(rule.decode(), wanted, found)


cdef inline int match_rule(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    if leaf.counts_elements:
        return match_entry(call, index, leaf.rule[0], element_count(argument), 0)
    if argument.array.element.kind == KIND_BYTE and leaf.element.size != 1:  # A Buffer has a size, and no shape.
        return refuse_rule("no shape", 0, 0)
    if leaf.has_ellipsis and argument.rank >= leaf.rule_length - 1:
        return match_ellipsis(call, index)
    if argument.rank != leaf.rule_length:
        return refuse_rule("rule rank", leaf.rule_length - leaf.has_ellipsis, argument.rank)
    return match_axes(call, index, leaf.rule, leaf.rule_length, 0)


cdef int match_ellipsis(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    cdef int before = 0, count = argument.rank - leaf.rule_length + 1
    while leaf.rule[before] != encode_name(ELLIPSIS):
        before += 1
    match_axes(call, index, leaf.rule, before, 0)
    meet_extent(call, ELLIPSIS, index, count, before)
    cdef Extent known = find_extent(call, ELLIPSIS)[0]
    if memcmp(&argument.array.shape[before], &call.arguments[known.argument].array.shape[known.axis],
              count * sizeof(int64_t)):
        refuse_mismatch(call, known, Extent(ELLIPSIS, index, count, before))
    return match_axes(call, index, &leaf.rule[before + 1], leaf.rule_length - before - 1, before + count)


cdef inline int64_t element_count(const Argument* argument) noexcept:
    """As the kernel counts them, also in a Buffer, which has bytes."""
    cdef int64_t count = count_elements(&argument.array, argument.rank)
    return count // argument.leaf.element.size if argument.array.element.kind == KIND_BYTE else count


cdef inline int match_argument(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    if leaf.rule_length >= 0 and (argument.outcome == READ or argument.category == TEXTURE):
        return match_rule(call, index)
    return match_other(call, index)


cdef int match_other(Call call, int index) except -1:
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    if argument.category == OUTPUT or argument.category == LEFT_OUT:
        return 0
    if leaf.rule_length >= 0 and argument.category != NONE:
        raise Refusal("no shape")
    if leaf.extent_symbol >= 0:
        meet_extent(call, leaf.extent_symbol, index, read_integer(call, index, 0), 0)
    return 0


cdef int64_t read_integer(Call call, int index, int64_t least) except? -1:
    """Read an integer back from its packed bytes, and refuse one below `least` or beyond an int64."""
    cdef const Leaf* leaf = call.arguments[index].leaf
    cdef int64_t[2] words = [0, 0]
    cdef int spare_bits = max(64 - 8 * <int>leaf.size, 0)
    cdef bint is_signed = leaf.element.kind != KIND_UINT
    memcpy(words, call.data.data() + call.arguments[index].offset, leaf.size)
    cdef int64_t value = <int64_t>(<uint64_t>words[0] << spare_bits) >> spare_bits if is_signed else words[0]
    if value < (least if is_signed else 0) or (leaf.size > 8 and words[1] != value >> 63):
        raise Refusal("range", least if is_signed else 0, INT64_MAX)
    return value


cdef int match_extents(Call call) except -1:
    """Arrays come first, so that a number that disagrees with them is the one that is refused."""
    cdef int index = 0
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
