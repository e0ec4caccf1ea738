from libc.stdint cimport int64_t, uintptr_t

from cuda_mdspan._native.array cimport MAX_RANK, Array
from cuda_mdspan._native.driver cimport Stream

# Host memory as runs of bytes, in rising order of stride. On the device the runs lie side by side.
cdef struct Region:
    char* base
    int64_t run
    int64_t size
    int rank
    int64_t extents[MAX_RANK]
    int64_t strides[MAX_RANK]

cdef void dense_region(Region* region, uintptr_t base, int64_t size) noexcept
cdef void compact(const Array* array, Region* region, int64_t* device_strides) noexcept
cdef int transfer(const Region* region, uintptr_t address, bint upward, Stream stream) except -1
