from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map

from cuda_mdspan._native.call cimport Call
from cuda_mdspan._native.function cimport Function


cdef class Instances:
    cdef object instantiate
    cdef bytes needs_shape
    cdef list functions
    cdef unordered_map[string, size_t] by_key
    cdef string latest_key  # To compare with this is cheaper than to hash.
    cdef Function latest

    cdef Function find(self, Call call)
    cdef bint wants_shape(self, int index) noexcept
