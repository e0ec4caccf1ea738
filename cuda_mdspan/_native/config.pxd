from cuda_mdspan._native.geometry cimport Geometry


cdef int from_config(Geometry* geometry, object config) except -1
