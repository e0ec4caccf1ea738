from cuda_mdspan._native.parameter cimport Parameter


cdef class Plan:
    cdef readonly object signature
    cdef Parameter* parameters
    cdef int count
    cdef size_t size  # of all parameters' bytes
