from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.driver cimport Stream


cdef int read_cupy(object value, Array* array) except -1
cdef Stream cupy_stream(int device) except 0
