"""Reads the handle of a cuda.core Stream from its C struct, once that has been seen to follow the public calls."""

cdef type CORE_STREAM = core.Stream
cdef bint core_stream_examined = False
cdef size_t core_stream_word = 0  # It points to the handle, and is null once the stream is closed.


cdef size_t find_stream_word() except? 0:
    """The first word that `close` clears, if it pointed to the handle. The samples own nothing and reach no driver."""
    cdef size_t found = 0, word, words
    cdef vector[uintptr_t] before
    cdef uintptr_t* fields
    cdef Stream handle
    for handle in (0x1230, 0x4560):
        sample = core.Stream.from_handle(handle)
        fields, words = <uintptr_t*><PyObject*>sample, Py_TYPE(sample).tp_basicsize // sizeof(uintptr_t)
        before.assign(fields, fields + words)
        word = found or sizeof(PyObject) // sizeof(uintptr_t)
        if found and (before[word] < 0x10000 or (<Stream*>before[word])[0] != handle):
            return 0
        sample.close()
        while word < words and (fields[word] or not before[word]):
            word += 1
        if word == words or before[word] < 0x10000 or found not in (0, word):
            return 0
        found = word
    return found


cdef inline Stream core_stream_handle(object stream) except? 0:
    """It is read at every launch, because the stream can be closed."""
    cdef const Stream* handle = (<const Stream**><PyObject*>stream)[core_stream_word]
    return handle[0] if core_stream_word and handle != NULL else ask_core_stream(stream)


cdef Stream ask_core_stream(object stream) except? 0:
    global core_stream_examined, core_stream_word
    if not core_stream_examined:
        core_stream_examined = True
        try:
            core_stream_word = find_stream_word()
        except Exception:  # The public calls serve wherever the samples cannot be made.
            pass
    if stream.is_closed:
        raise LaunchError("The stream has been closed.")
    return stream.__cuda_stream__()[1]


def reads_core_streams():
    """Whether streams are being read the fast way."""
    return core_stream_word != 0
