"""Finds the class of a call: all that a variant may be told. It is read from the bytes that the kernel gets."""

cdef enum:
    LONGEST_SHORT_EXTENT = 8
    WIDEST_NARROW_SPAN = 2_000_000_000  # See narrow.cuh.


cdef inline int64_t load(const char* data, Field field) noexcept:
    cdef int64_t value = 0
    cdef int unused_bits = 64 - 8 * field.size
    if likely(field.size == 8):
        memcpy(&value, data + field.offset, 8)
        return value
    memcpy(&value, data + field.offset, field.size)
    return <int64_t>(<uint64_t>value << unused_bits) >> unused_bits


cdef inline Known* add_known(Call call, int argument, Field field) except NULL:
    call.known.push_back(Known(0, field, argument, False, False, 0, -1))
    return &call.known.back()


cdef inline void know_integer(Known* known, int64_t value, bint is_exact, int64_t lanes) noexcept:
    known.is_exact, known.value = is_exact, value if is_exact else 0
    known.multiple = 0 if not 0 < value <= INT32_MAX else 1 if value & (lanes - 1) else lanes


cdef int classify_call(Call call, bint knows_shapes) except -1:
    call.known.clear()
    for axis in range(3):
        know_integer(add_known(call, 0, Field(0, 0)), call.geometry.block[axis], True, 1)
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.outcome == READ and argument.leaf.form == FORM_MDSPAN:
            if count_elements(&argument.array, argument.rank) != 0:
                classify_array(call, index, knows_shapes)
    return 0


cdef int classify_array(Call call, int index, bint knows_shapes) except -1:
    """Add what is known of an mdspan's address, and then of the extent and the stride of each axis."""
    cdef const Argument* argument = &call.arguments[index]
    cdef const Leaf* leaf = argument.leaf
    cdef const char* data = call.data.data() + argument.offset
    cdef const int64_t* shape = &argument.array.shape[0]
    cdef int64_t lanes = VARIANT_ALIGNMENT // gcd(VARIANT_ALIGNMENT, leaf.element.size), product
    cdef int64_t strides[MAX_RANK]
    cdef double span = 0, count = 1
    for axis in range(leaf.rank):  # Facts are about signed numbers, so a large unsigned extent has none.
        if leaf.axes[axis].extent.size and load(data, leaf.axes[axis].extent) != shape[axis]:
            return 0
    cdef Known* known = add_known(call, index, leaf.handle)
    known.value, known.multiple = argument.offset, load(data, leaf.handle) % VARIANT_ALIGNMENT == 0
    for axis in range(leaf.rank):
        strides[axis] = load(data, leaf.axes[axis].stride) if leaf.axes[axis].stride.size else 0
        span, count = span + shape[axis] * fabs(strides[axis]), count * shape[axis]
        strides[axis] *= shape[axis] > 1  # No element is reached through the stride of an axis of length 1.
    known.is_narrow = leaf.rank > 0 and max(span, count) <= WIDEST_NARROW_SPAN
    for axis in range(leaf.rank):
        known = add_known(call, index, leaf.axes[axis].extent)
        know_integer(known, shape[axis], knows_shapes or shape[axis] <= LONGEST_SHORT_EXTENT, lanes)
        known = add_known(call, index, leaf.axes[axis].stride)
        if leaf.axes[axis].stride.size and shape[axis] > 1:
            know_integer(known, strides[axis], knows_shapes or -1 <= strides[axis] <= 1, lanes)
        for inner in range(leaf.rank if strides[axis] > 0 else 0):
            if not mul_overflow(strides[inner], shape[inner], &product) and product == strides[axis]:
                known.inner_axis = inner
    return 0


cdef list list_facts(Call call):
    """Turn a call's class into `Fact`s. Two calls of one class give the same."""
    cdef const Known* known = call.known.data()
    cdef list facts = [Fact("block", None, tuple([known[axis].value for axis in range(3)]))]
    cdef dict first_of_name = {}
    known += 3
    while known != call.known.data() + call.known.size():
        argument = &call.arguments[known.argument]
        facts += [Fact("aligned", field_of(call, known))] * known.multiple
        for axis, name in enumerate(name_axes(<object>argument.leaf.source)):
            extent = known + 1 + 2 * <int>axis
            if extent.field.size and name is not None:
                if (first := first_of_name.setdefault(name, field_of(call, extent))) != field_of(call, extent):
                    facts.append(Fact("equals", field_of(call, extent), (first,)))
            facts += integer_facts(call, extent, known, LONGEST_SHORT_EXTENT)
            facts += integer_facts(call, extent + 1, known, 1)
        if known.is_narrow:
            numbers = [number_of(call, known, at) for at in range(2 * argument.leaf.rank)]
            facts.append(Fact("narrow", None, tuple(numbers)))
        known += 1 + 2 * argument.leaf.rank
    return facts


cdef list integer_facts(Call call, const Known* known, const Known* address, int least):
    """List those of an extent or a stride, which is exact up to `least`. Its array starts with the entry `address`."""
    if not known.field.size:
        return []
    field = field_of(call, known)
    facts = [Fact("equals", field, (known.value,))] * known.is_exact + [Fact("int", field)] * (known.multiple > 0)
    if known.multiple and (known.value > least or not known.is_exact):
        facts.append(Fact("above", field, (least,)))
    if known.multiple > 1:
        facts.append(Fact("multiple", field, (known.multiple,)))
    if known.inner_axis >= 0:
        inner = number_of(call, address, 2 * known.inner_axis + 1), number_of(call, address, 2 * known.inner_axis)
        facts.append(Fact("product", field, inner))
    return facts


cdef object number_of(Call call, const Known* address, int at):
    """Return the field of one of an array's extents and strides, which take turns.

    Without one, it is a static extent's value, or 0 for a stride that follows from the extents.
    """
    if address[1 + at].field.size:
        return field_of(call, address + 1 + at)
    return 0 if at % 2 else call.arguments[address.argument].leaf.axes[at // 2].static_extent


cdef object field_of(Call call, const Known* known):
    cdef const Argument* argument = &call.arguments[known.argument]
    offset = argument.offset - call.plan.leaves[argument.position].offset + known.field.offset
    return _facts.Field(argument.position, offset, known.field.size)
