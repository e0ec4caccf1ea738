from cuda_mdspan._native.call cimport Call, Values
from cuda_mdspan._native.function cimport Function
from cuda_mdspan._native.geometry cimport Geometry
from cuda_mdspan._native.instances cimport Instances


cdef class KernelBase:
    cdef readonly str name
    cdef readonly Function _function  # None for a template
    cdef Instances instances

    cdef Function pack_call(self, Call call)
    cdef Function read_call(self, Call call, Values args, bint launching)


cdef class Recorder:
    cdef int record(self, KernelBase kernel, object owner, const Geometry* geometry, tuple args) except -1
