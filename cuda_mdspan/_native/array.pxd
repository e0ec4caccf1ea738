from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uintptr_t

from cuda_mdspan._native.driver cimport Stream

cdef extern from *:
    bint mul_overflow "__builtin_mul_overflow"(int64_t, int64_t, int64_t*) noexcept nogil
    bint add_overflow "__builtin_add_overflow"(int64_t, int64_t, int64_t*) noexcept nogil

cdef enum:
    MAX_RANK = 32
    NO_DEVICE = -1
    DTYPE_SLOTS = 61

# `_elements.Kind`
cdef enum:
    INT = 0
    UINT = 1
    FLOAT = 2
    BFLOAT = 4
    COMPLEX = 5
    BOOL = 6
    FP8_E4M3 = 10
    FP8_E5M2 = 12
    RECORD = 100
    BYTE = 101
    OPAQUE = 102

cdef struct Element:
    uint32_t size
    uint16_t lanes
    uint8_t kind
    uint8_t lane_kind

cdef enum Memory:
    HOST  # It must be copied before a GPU can use it.
    DEVICE  # A GPU uses it in place. This includes managed memory and a pinned Buffer.
    UNLOCATED  # It is said to be on a GPU, and only the driver can tell on which.

# What every producer becomes.
cdef struct Array:
    uintptr_t address
    Element element
    Memory memory
    int device
    int rank
    bint readonly
    Stream stream  # The producer's stream, or NO_STREAM if it has none that can wait for us.
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]  # in bytes

cdef enum Overlap:
    DISTINCT
    OVERLAPS
    MAY_OVERLAP

# Recently seen dtypes, by identity. Each slot owns a reference, so an address is never seen twice.
cdef PyObject* known_dtypes[DTYPE_SLOTS]
cdef Element known_elements[DTYPE_SLOTS]

cdef Element to_element(object element) except *
cdef object from_element(Element element)
cdef int meet_dtype(object dtype, size_t slot, Element* element) except -1
cdef int refuse_rank(Py_ssize_t rank) except -1
cdef int set_c_strides(Array* array) except -1
cdef int set_element_strides(Array* array, const int64_t* strides) except -1
cdef Overlap find_overlap(const Array* array) noexcept nogil
cdef object snapshot(const Array* array)


cdef inline int read_dtype(object dtype, Element* element) except -1:
    cdef size_t slot = <size_t><PyObject*>dtype % DTYPE_SLOTS
    if known_dtypes[slot] != <PyObject*>dtype:
        return meet_dtype(dtype, slot, element)
    element[0] = known_elements[slot]
    return 0


cdef inline int set_rank(Array* array, Py_ssize_t rank) except -1:
    if rank > MAX_RANK:
        return refuse_rank(rank)
    array.rank = rank
    return 0


cdef inline int64_t magnitude(int64_t value) noexcept nogil:
    return value if value >= 0 else INT64_MAX if value < -INT64_MAX else -value


cdef inline int64_t count_elements(const Array* array, int rank) noexcept nogil:
    """The product of the first `rank` extents, or -1 if it overflows."""
    cdef int64_t count = 1
    cdef bint overflow = False
    cdef int axis
    for axis in range(rank):
        if array.shape[axis] == 0:
            return 0
        overflow |= mul_overflow(count, array.shape[axis], &count)
    return -1 if overflow else count


cdef inline int64_t byte_distance(const Array* array, int rank) noexcept nogil:
    """Bytes from the lowest element of a non-empty array to the highest, or -1 if that overflows."""
    cdef int64_t distance = 0, reach
    cdef int axis
    for axis in range(rank):
        if (mul_overflow(array.shape[axis] - 1, magnitude(array.strides[axis]), &reach)
                or add_overflow(distance, reach, &distance)):
            return -1
    return distance


cdef inline int64_t bytes_below(const Array* array) noexcept nogil:
    """Bytes from the lowest element of a non-empty array to its first."""
    cdef int64_t below = 0
    cdef int axis
    for axis in range(array.rank):
        if array.strides[axis] < 0:
            below -= (array.shape[axis] - 1) * array.strides[axis]
    return below


cdef inline int find_gap(const Array* array, int rank, int64_t* expected, bint left) noexcept nogil:
    """The first axis that breaks C order (F order if `left`), or -1.

    `expected` holds the element size on the way in, and the stride that the axis lacks on the way out.
    """
    cdef int step, axis
    for step in range(rank):
        axis = step if left else rank - 1 - step
        if array.shape[axis] != 1:
            if array.strides[axis] != expected[0] or mul_overflow(expected[0], array.shape[axis], expected):
                return axis
    return -1
