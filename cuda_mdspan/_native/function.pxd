from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.call cimport Call
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.plan cimport Plan


cdef class Replay:
    cdef list functions
    cdef list calls
    cdef int device

    cdef int changed(self, int index) except -1
    cdef int retire(self, object objects) except -1
    cdef int launch(self, Call call) except -1


cdef class Function:
    cdef readonly str name
    cdef readonly Plan plan

    cdef int check_array(self, const Parameter* parameter, Array* array, bint recorded) except -1
    cdef int check_arrays(self, Call call, bint recorded) except -2
    cdef int fit(self, Call call, int device) except -1
    cdef int run(self, Call call) except -1
    cdef int check_recordable(self, Call call) except -1
