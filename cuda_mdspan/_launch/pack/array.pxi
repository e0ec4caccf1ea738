"""Checks an array against an mdspan or pointer parameter, and writes the parameter's bytes.

This is the only place where that happens, for every producer, target and graph.
"""

cdef extern from *:
    int trailing_zeros "__builtin_ctz"(unsigned int) noexcept nogil


cdef inline bint same_kind(int declared, int found) noexcept:
    if declared == found:
        return declared != KIND_OPAQUE
    return KIND_BYTE in (declared, found) and min(declared, found) in (KIND_INT, KIND_UINT)


cdef inline int64_t in_elements(int64_t distance, uint32_t size) noexcept:
    """Divides, exactly if `size` divides `distance`. Most sizes need only a shift."""
    return distance >> trailing_zeros(size) if size & (size - 1) == 0 else distance // <int64_t>size


cdef int match_element(const Leaf* leaf, const Array* array) except -1:
    """Returns the array's rank as the kernel sees it: a vector type may take the place of the last axis."""
    cdef Element declared = leaf.element, found = array.element
    cdef int last = array.rank - 1
    if declared.size == found.size and same_kind(declared.kind, found.kind):
        if not declared.lanes or (found.lanes == declared.lanes
                                  and same_kind(declared.lane_kind, found.lane_kind)):
            return array.rank
    if leaf.form != FORM_MDSPAN and (declared.kind == KIND_OPAQUE or found.kind == KIND_BYTE):
        return array.rank
    if declared.lanes == 2 and declared.lane_kind == KIND_FLOAT and found.kind == KIND_COMPLEX:
        if declared.size == found.size:
            return array.rank
    if (declared.kind == KIND_RECORD and declared.size == declared.lanes * found.size
            and same_kind(declared.lane_kind, found.kind)):
        if last < 0 or array.shape[last] != declared.lanes:
            raise Refusal("lanes")
        if array.strides[last] != found.size and declared.lanes > 1 and count_elements(array, last) != 0:
            raise Refusal("lanes")
        return last
    raise Refusal("element")


cdef int pack_extents(const Leaf* leaf, const Array* array, int rank, char* out) except -1:
    cdef int axis
    cdef int64_t declared, extent
    if rank != leaf.rank:
        raise Refusal("rank", leaf.rank + array.rank - rank, array.rank)
    for axis in range(rank):
        declared, extent = leaf.axes[axis].static_extent, array.shape[axis]
        if declared != DYNAMIC and declared != extent:
            raise Refusal("extent", axis, declared, extent)
        if extent > leaf.index_max:
            raise Refusal("index range", "extents")
        store(out, leaf.axes[axis].extent, extent)
    return 0


cdef int pack_strides(const Leaf* leaf, const Array* array, int rank, bint empty, char* out) except -1:
    """The rules of the strided layouts. Returns as `pack_array` does."""
    cdef uint32_t size = leaf.element.size
    cdef int64_t stride, step, reach, distance = 0
    cdef bint overflow = False, nested = True
    cdef Overlap overlap
    cdef int axis
    for axis in range(rank - 1, -1, -1):
        stride = array.strides[axis]
        step = in_elements(stride, size)
        if empty or array.shape[axis] == 1:
            # No element is reached through this stride, so any valid one will do.
            step = step if 0 < step <= leaf.index_max else 1
        else:
            if stride <= 0:
                if leaf.layout == LAYOUT_STRIDE:
                    raise Refusal("stride sign", axis)
                if stride < 0 and not leaf.signed_strides:
                    raise Refusal("unsigned stride", axis)
            if step * size != stride:
                raise Refusal("partial stride", axis)
            nested &= magnitude(stride) > distance
            overflow |= mul_overflow(array.shape[axis] - 1, magnitude(stride), &reach)
            overflow |= add_overflow(distance, reach, &distance)
        store(out, leaf.axes[axis].stride, step)
    # No stride that counts is longer than this distance.
    if overflow or in_elements(distance, size) > leaf.index_max:
        raise Refusal("index range", "strides, and a distance from the lowest element to the highest,")
    # Where each axis steps over all those after it, as in any slice of a C-order array, nothing overlaps.
    if leaf.writable and not nested:
        overlap = find_overlap(array)
        if overlap != DISTINCT:
            raise Refusal("overlap" if overlap == OVERLAPS else "maybe overlap")
    return leaf.layout == LAYOUT_STRIDE and not leaf.writable and not nested and find_overlap(array) == OVERLAPS


cdef int pack_array(const Leaf* leaf, const Array* array, char* out) except -1:
    """Returns whether the array overlaps itself where its layout, a const layout_stride, says that it does not."""
    cdef int axis, overlaps = False, rank = match_element(leaf, array)
    cdef int64_t count = count_elements(array, rank), below, expected
    cdef uintptr_t address = array.address

    if leaf.form == FORM_MDSPAN:
        pack_extents(leaf, array, rank, out)
    if array.readonly and leaf.writable:
        raise Refusal("read-only")
    if count < 0 or count > leaf.index_max:
        raise Refusal("index range", "an element count")

    if leaf.layout != LAYOUT_RIGHT and leaf.layout != LAYOUT_LEFT:
        overlaps = pack_strides(leaf, array, rank, count == 0, out)
    elif count != 0:
        expected = array.element.size if rank == array.rank else leaf.element.size
        axis = find_gap(array, rank, &expected, leaf.layout == LAYOUT_LEFT)
        if axis >= 0:
            raise Refusal("not contiguous", axis, expected)

    if count == 0:
        if address & (leaf.alignment - 1):
            address = 0
    else:
        if address == 0:
            raise Refusal("null")
        if leaf.origin.size:
            below = bytes_below(array)
            address -= below
            store(out, leaf.origin, in_elements(below, leaf.element.size))
        if address & (leaf.alignment - 1):
            raise Refusal("alignment", address)

    store(out, leaf.handle, address)
    return overlaps
