from libc.stdint cimport uintptr_t

from cuda_mdspan._native.call cimport Call


cdef class Staging:
    cdef Call call
    cdef int device
    cdef list pieces
    cdef uintptr_t memory

    cdef int allocate(self) except -1
    cdef int upload(self) except -1
    cdef int download(self) except -1
    cdef void close(self) noexcept
