from cuda_mdspan._native.array cimport Array


cdef int read_numpy(object value, Array* array) except -1
cdef int read_cuda_interface(object interface, Array* array) except -1
cdef object read_host_interface(object value, object interface, Array* array)
cdef object read_buffer(object value, Array* array)
