from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.categories cimport Producer
from cuda_mdspan._native.driver cimport Stream

cdef enum Outcome:
    NO_ARRAY
    READ
    NEEDS_STREAM  # A DLPack producer on `array.device`: set `Reader.consumer` and read it again.


cdef class Reader:
    cdef list owners  # Exports that must outlive the use of what was read.
    cdef bint wants_streams
    cdef object consumer  # What `__dlpack__` is told to order against, or None while that is not known.
    # The last answer to "what is your current stream?", which holds for the rest of the call.
    cdef void* asked
    cdef int asked_device
    cdef Stream answer

    cdef int reset(self) except -1
    cdef int read(self, object value, Producer producer, Array* array) except -1
    cdef Stream current_stream(self, Producer producer, int device) except? 0
    cdef int read_torch(self, object value, Producer producer, Array* array) except -1
    cdef int read_core_view(self, object view, Array* array) except -1
    cdef int read_core_buffer(self, object buffer, Array* array) except -1
    cdef int read_dlpack(self, object value, Array* array, bint is_jax) except -1
    cdef int read_protocols(self, object value, Array* array) except -1
