from cuda_mdspan._native.call cimport Call
from cuda_mdspan._native.streams cimport Capture


cdef int choose_device(Call call, int arrays_device) except -1
cdef int plan_order(Call call, int device) except -1
cdef Capture own_capture(Call call) except *
cdef int wait_for_producers(Call call) noexcept nogil
cdef int make_producers_wait(Call call) noexcept nogil
