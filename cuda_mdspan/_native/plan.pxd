from libc.stdint cimport uint32_t

from cuda_mdspan._native.parameter cimport Parameter


cdef class Plan:
    cdef readonly object signature
    cdef Parameter* parameters
    cdef int count
    cdef uint32_t widest  # The largest element of any array that has axes, in bytes.
    cdef size_t size  # of all parameters' bytes
