"""The array descriptor: filling it in, and the facts that follow from its strides."""

from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject
from libc.stdint cimport UINT32_MAX, UINT64_MAX, int64_t, uint64_t

from cuda_mdspan._model import elements as _elements
from cuda_mdspan._model.refusals import ArrayInfo, Refusal

cdef enum:
    OVERLAP_STEPS = 1000000


cdef Element to_element(object element) except *:
    return Element(element.size, element.lanes, element.kind, element.lane_kind)


cdef object from_element(Element element):
    kind = _elements.Kind
    return _elements.Element(kind(element.kind), element.size, kind(element.lane_kind), element.lanes)


cdef int meet_dtype(object dtype, size_t slot, Element* element) except -1:
    cdef PyObject* evicted
    if dtype.hasobject:
        raise Refusal("objects")
    if not _elements.is_native(dtype):
        raise Refusal("byte order", dtype)
    if not 0 < dtype.itemsize <= UINT32_MAX:
        raise Refusal("malformed", "dtype", "its item size", dtype.itemsize)
    element[0] = to_element(_elements.from_dtype(dtype))
    evicted = known_dtypes[slot]
    known_dtypes[slot], known_elements[slot] = <PyObject*>dtype, element[0]
    Py_XINCREF(known_dtypes[slot])
    Py_XDECREF(evicted)
    return 0


cdef int refuse_rank(Py_ssize_t rank) except -1:
    raise Refusal("too many axes", rank)


cdef int set_c_strides(Array* array) except -1:
    cdef int64_t stride = array.element.size
    cdef int axis
    for axis in range(array.rank - 1, -1, -1):
        array.strides[axis] = stride
        if mul_overflow(stride, array.shape[axis], &stride):
            if count_elements(array, array.rank) != 0:
                raise Refusal("malformed", "shape", "its size", "more than 2**63 bytes")
            stride = 0
    return 0


cdef int set_element_strides(Array* array, const int64_t* strides) except -1:
    """Takes strides that count elements, or NULL for C order."""
    cdef uint64_t size = array.element.size
    cdef int64_t stride
    cdef int axis
    if strides == NULL:
        return set_c_strides(array)
    for axis in range(array.rank):
        stride = strides[axis]
        # CuPy divides a negative byte stride as an unsigned number. The product that wrapped undoes that.
        if mul_overflow(stride, size, &array.strides[axis]) and <uint64_t>stride > UINT64_MAX // size:
            if array.shape[axis] > 1 and count_elements(array, array.rank) != 0:
                raise Refusal("malformed", "layout", f"the stride of axis {axis}", stride)
    return 0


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


cdef object snapshot(const Array* array):
    return ArrayInfo(
        array.address,
        from_element(array.element),
        tuple([array.shape[axis] for axis in range(array.rank)]),
        tuple([array.strides[axis] for axis in range(array.rank)]),
        array.device,
        array.stream,
    )
