from cuda_mdspan._native.driver cimport Handle, Stream


cdef class Hold:
    cdef list objects  # None once they have been let go
    cdef Handle event
    cdef int* graph_is_gone


cdef int hold_until_done(Stream stream, list objects) except -1
cdef Hold hold_until(Handle event, Stream stream, list objects)
cdef int hold_for_capture(Stream stream, list objects) except -1
cdef bint any_holds() noexcept
cdef int release_finished() except -1
