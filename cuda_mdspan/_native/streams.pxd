from cuda_mdspan._native.driver cimport Handle, Stream

cdef enum Capture:
    NOT_CAPTURING
    CAPTURING
    BESIDE_CAPTURE  # The legacy stream, which must not be touched while a blocking stream captures.

cdef Stream read_stream(object stream) except? 0
cdef bint is_core_stream(object stream) except -1
cdef int stream_device(Stream stream) except -2
cdef Capture capture_state(Stream stream) except *
cdef unsigned long long capture_id(Stream stream) except? 0
cdef object consumer_stream(Stream stream, int device, bint ordered)
cdef int record_event(Handle* event, Stream stream) noexcept nogil
