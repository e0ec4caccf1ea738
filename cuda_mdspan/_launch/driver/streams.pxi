"""Stream objects of any library as driver handles, and what the driver knows about those."""

cdef extern from "<unistd.h>" nogil:
    int usleep(unsigned int)

cdef enum Capture:
    UNASKED = -1
    NOT_CAPTURING
    CAPTURING
    BESIDE_CAPTURE  # The legacy stream, which must not be touched while a blocking stream captures.

cdef type BUILDER = GraphBuilder

# Where a library keeps the handle in an attribute, that is cheaper to read than its Python method.
cdef dict HANDLE_ATTRIBUTES = {"cupy": "ptr", "torch": "cuda_stream"}
# Their streams never change and cannot be closed, so the last one is kept with its handle.
cdef object last_stream = None
cdef Stream last_handle = 0
cdef dict side_streams = {}
cdef vector[vector[Handle]] idle_events  # by device. All kernels share them, so that none has one of its own.


cdef Stream handle_of(object stream) except? 0:
    global last_stream, last_handle
    cls = type(stream)
    if cls is BUILDER and (stream.is_closed or not stream.is_building):
        raise LaunchError("The GraphBuilder is not building. Call begin_building() on an open one first.")
    name = HANDLE_ATTRIBUTES.get((cls.__module__ or "").partition(".")[0]) if cls.__name__.endswith("Stream") else None
    handle = None if name is None else getattr(stream, name, None)
    if handle is None and cls is library_class("torch", "Stream"):
        handle = libraries.torch_stream_handle(stream)
    if handle is not None:
        last_handle = handle or CU_STREAM_LEGACY
        last_stream = stream
        return handle
    if isinstance(stream, numbers.Integral):
        if stream == 0:
            return 0
        raise ArgumentError(
            f"The only integer that names a stream is 0, not {stream}. Wrap a raw handle in "
            "cuda.core.Stream.from_handle, and give shared memory as kernel[grid, block, stream, shmem_size]."
        )
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is None:
        raise ArgumentError(
            f"A stream must be None, a Graph, or an object with __cuda_stream__, not {type_name(stream)}.")
    answer = protocol() if callable(protocol) else protocol
    if not (isinstance(answer, (tuple, list)) and len(answer) == 2 and answer[0] == 0
            and isinstance(answer[1], numbers.Integral) and 0 <= answer[1] < 2**64):
        raise ArgumentError(f"__cuda_stream__ must give (0, handle), not {brief(answer)}.")
    return answer[1]


cdef inline Stream read_stream(object stream) except? 0:
    cdef Stream handle
    if stream is None:
        return NO_STREAM
    if stream is last_stream:
        return last_handle
    handle = core_stream_handle(stream) if type(stream) is CORE_STREAM else handle_of(stream)
    return handle if handle else CU_STREAM_LEGACY


cdef inline bint is_core_stream(object stream) except -1:
    return stream is not last_stream and (
        PyObject_TypeCheck(stream, <PyTypeObject*>CORE_STREAM) or PyObject_TypeCheck(stream, <PyTypeObject*>BUILDER))


cpdef Stream side_stream(int device) except 0:
    """A private stream that is ordered against nothing and is never captured."""
    cdef Stream stream = 0
    if device not in side_streams:
        with on_device(device):
            check(cu.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0), "Creating a stream")
        side_streams.setdefault(device, stream)
    return side_streams[device]


cdef int stream_device(Stream stream) except -2:
    """The stream's device, or -1 for a default stream, which every device has."""
    cdef Handle context = 0, green = 0
    cdef int device = -1
    if stream > CU_STREAM_PER_THREAD:
        check(cu.cuStreamGetCtx(stream, &context, &green), "Finding the stream's context")
        check(find_device(context, &device), "Finding the stream's device")
    return device


cdef inline Capture capture_state(Stream stream) except UNASKED:
    cdef int state = 0
    cdef int status = cu.cuStreamIsCapturing(stream, &state)
    if status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
        return BESIDE_CAPTURE
    check(status, "Asking whether a stream is capturing")
    return CAPTURING if state else NOT_CAPTURING


cdef unsigned long long capture_id(Stream stream) except? 0:
    cdef int state = 0
    cdef unsigned long long identity = 0
    check(cu.cuStreamGetCaptureInfo(stream, &state, &identity, NULL, NULL, NULL, NULL), "Reading a capture")
    return identity


cdef object consumer_stream(Stream stream, bint ordered):
    """What to tell `__dlpack__`: the stream that must wait, or -1 for no ordering."""
    return <object>stream if ordered and devices and capture_state(stream) == NOT_CAPTURING else -1


cdef inline int record_event(Handle* event, Stream stream) noexcept nogil:
    """Records a reusable event, creating it, or creating it anew, in the stream's context if need be."""
    cdef int status = cu.cuEventRecord(event[0], stream) if likely(event[0]) else CUDA_ERROR_INVALID_HANDLE
    return record_new_event(event, stream) if unlikely(status == CUDA_ERROR_INVALID_HANDLE) else status


cdef int record_new_event(Handle* event, Stream stream) noexcept nogil:
    cdef Handle context = 0, green = 0
    cdef int status
    if event[0]:
        cu.cuEventDestroy(event[0])
        event[0] = 0
    status = cu.cuStreamGetCtx(stream, &context, &green) or cu.cuCtxPushCurrent(context)
    if status == CUDA_SUCCESS:
        status = cu.cuEventCreate(event, CU_EVENT_DISABLE_TIMING)
        cu.cuCtxPopCurrent(&context)
    return status or cu.cuEventRecord(event[0], stream)


cdef int wait_for_streams(list streams) except -1:
    cdef Stream stream
    cdef int status
    for stream in streams:
        stream = stream or CU_STREAM_LEGACY
        if capture_state(stream) == NOT_CAPTURING:
            with nogil:
                status = cu.cuStreamSynchronize(stream)
            check(status, "Waiting for pinned memory")
    return 0


cdef void sleep_for(void* microseconds) noexcept nogil:
    usleep(<uintptr_t>microseconds)


def pause_stream(Stream stream, uintptr_t microseconds):
    """Holds back what is queued next. Unlike a gate, this needs nobody to open it, and so cannot hang."""
    cdef int status
    with nogil:
        status = cu.cuLaunchHostFunc(stream, sleep_for, <void*>microseconds)
    check(status, "Pausing a stream")
