"""Finds whether two indices of an array share memory."""

cdef enum:
    OVERLAP_STEPS = 1000000

cdef enum Overlap:
    DISTINCT
    OVERLAPS
    MAY_OVERLAP

cdef struct Axes:
    # The axes longer than 1, by rising stride. `reach[i]` is the distance that axes below `i` cover.
    int64_t extent[MAX_RANK]
    int64_t stride[MAX_RANK]
    int64_t reach[MAX_RANK + 1]
    int64_t item_size
    int steps_left


cdef bint collides(Axes* axes, int axis, int64_t offset, bint moved) noexcept nogil:
    """Whether steps along axes 0 to `axis` can end less than one item away from the start."""
    if axis < 0:
        return moved and magnitude(offset) < axes.item_size
    cdef int64_t stride = axes.stride[axis], limit = axes.extent[axis] - 1
    cdef int64_t slack = axes.reach[axis] + axes.item_size
    cdef int64_t step = max((-offset - slack) // stride, -limit if moved else 0)
    cdef int64_t last = min((-offset + slack) // stride, limit)
    while step <= last and axes.steps_left > 0:
        axes.steps_left -= 1
        if collides(axes, axis - 1, offset + step * stride, moved or step != 0):
            return True
        step += 1
    return False


cdef Overlap find_overlap(const Array* array) noexcept nogil:
    """Whether two indices of a non-empty array share memory. Its `byte_distance` must not overflow."""
    cdef Axes axes
    cdef int axis, place, count = 0
    cdef int64_t stride
    cdef bint nested = True
    for axis in range(array.rank - 1, -1, -1):
        if array.shape[axis] > 1:
            stride = magnitude(array.strides[axis])
            if stride == 0:
                return OVERLAPS
            place = count
            while place > 0 and axes.stride[place - 1] > stride:
                axes.stride[place], axes.extent[place] = axes.stride[place - 1], axes.extent[place - 1]
                place -= 1
            axes.stride[place], axes.extent[place] = stride, array.shape[axis]
            count += 1
    axes.reach[0] = 0
    for axis in range(count):
        nested &= axes.stride[axis] - array.element.size >= axes.reach[axis]
        axes.reach[axis + 1] = axes.reach[axis] + (axes.extent[axis] - 1) * axes.stride[axis]
    if nested:
        return DISTINCT
    # Interleaved axes pose a knapsack problem, so the search is bounded.
    if axes.reach[count] > INT64_MAX // 4:
        return MAY_OVERLAP
    axes.item_size, axes.steps_left = array.element.size, OVERLAP_STEPS
    if collides(&axes, count - 1, 0, False):
        return OVERLAPS
    return DISTINCT if axes.steps_left > 0 else MAY_OVERLAP
