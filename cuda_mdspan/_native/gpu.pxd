from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from cuda_mdspan._native.call cimport Call
from cuda_mdspan._native.driver cimport Handle, Stream
from cuda_mdspan._native.function cimport Function
from cuda_mdspan._native.geometry cimport Geometry

# A function on one device.
cdef struct Loaded:
    Handle kernel
    # The kernel within the context that it was last launched in.
    Handle function
    unsigned long long context_id
    int max_threads
    int64_t shared_allowed
    bint has_fixed_cluster
    Geometry admitted  # The last geometry that `admit` passed.
    # The last answer of `resident_blocks`.
    int64_t resident_threads
    int64_t resident_shared
    int64_t resident_blocks


cdef class GpuFunction(Function):
    cdef vector[Loaded] loaded
    cdef object bounds

    cdef Loaded* load_on(self, int device) except NULL
    cdef int submit(self, Call call, int device, bint usual) except -1
    cdef int submit_and_wait(self, Call call, int device, bint stages) except -1


cdef int launch_kernel(Handle kernel, const Geometry* geometry, Stream stream, void** data) noexcept nogil
