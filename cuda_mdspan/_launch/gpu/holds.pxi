"""Keeps objects alive for queued work. Later calls let them go, so no driver thread needs the GIL."""

cdef extern from *:
    """
    static int graphs_gone = 0;
    static void note_graph_gone(void *flag) {
        __atomic_store_n((int *)flag, 1, __ATOMIC_SEQ_CST);
        __atomic_store_n(&graphs_gone, 1, __ATOMIC_SEQ_CST);
    }
    #define peek_flag(flag) __atomic_load_n(flag, __ATOMIC_SEQ_CST)
    #define take_flag(flag) __atomic_exchange_n(flag, 0, __ATOMIC_SEQ_CST)
    """
    int graphs_gone
    void note_graph_gone(void* flag) noexcept nogil
    int peek_flag(int* flag) noexcept
    int take_flag(int* flag) noexcept

cdef dict by_stream = {}  # Oldest first, so that only the head of each queue need be polled.
cdef list by_graph = []


@cython.final
cdef class Hold:
    cdef list objects  # None once they have been let go
    cdef Handle event
    cdef int* graph_is_gone

    def __dealloc__(self):
        if self.event:
            cu.cuEventDestroy(self.event)


cdef int hold_until_done(Stream stream, list objects) except -1:
    """Keeps `objects` until the work now in `stream` has run."""
    cdef Handle event = 0
    cdef int status
    with nogil:
        status = record_event(&event, stream)
    check(status, "Recording an event")
    hold_until(event, stream, objects)
    return 0


cdef Hold hold_until(Handle event, Stream stream, list objects):
    """Takes over an event that was recorded in `stream`, and keeps `objects` until it has happened."""
    cdef Hold hold = Hold.__new__(Hold)
    hold.event, hold.objects = event, objects
    if stream not in by_stream:
        by_stream[stream] = deque((hold,))
    else:
        by_stream[stream].append(hold)
    return hold


cdef int hold_for_capture(Stream stream, list objects) except -1:
    """Keeps `objects` as long as the graph that `stream` is capturing, or any instance of it, lives."""
    cdef Hold hold = Hold.__new__(Hold)
    cdef Handle graph = 0, user_object = 0
    cdef int state = 0
    check(cu.cuStreamGetCaptureInfo(stream, &state, NULL, &graph, NULL, NULL, NULL), "Reading a capture")
    hold.objects, hold.graph_is_gone = objects, <int*>calloc(1, sizeof(int))
    if hold.graph_is_gone == NULL:
        raise MemoryError()
    check(cu.cuUserObjectCreate(&user_object, hold.graph_is_gone, note_graph_gone, 1,
                                CU_USER_OBJECT_NO_DESTRUCTOR_SYNC), "Tying arrays to a graph")
    by_graph.append(hold)
    state = cu.cuGraphRetainUserObject(graph, user_object, 1, CU_GRAPH_USER_OBJECT_MOVE)
    if state != CUDA_SUCCESS:
        cu.cuUserObjectRelease(user_object, 1)
    return check(state, "Tying arrays to a graph")


cdef inline bint any_holds() noexcept:
    return len(by_stream) > 0 or peek_flag(&graphs_gone)


cdef int release_finished() except -1:
    cdef Hold hold
    cdef list finished = []
    cdef int mode = relax_capture()
    try:
        for stream, holds in list(by_stream.items()):
            while holds and cu.cuEventQuery((<Hold>holds[0]).event) != CUDA_ERROR_NOT_READY:
                finished.append(holds.popleft())
            if not holds and by_stream.get(stream) is holds:
                del by_stream[stream]
        if take_flag(&graphs_gone):
            for index in reversed(range(len(by_graph))):
                if peek_flag((<Hold>by_graph[index]).graph_is_gone):
                    finished.append(by_graph.pop(index))
        # Dropping an object runs its producer's code, so the books are settled first.
        for hold in finished:
            free(hold.graph_is_gone)
            hold.objects = None
    finally:
        restore_capture(mode)
    return 0


cdef list arrays_to_keep(Call call, bint every):
    """The device arrays, or only those whose producer has no stream that can wait. None if there are none."""
    cdef list arrays = None
    cdef Argument* argument
    cdef int index
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.outcome == READ and argument.array.memory != HOST:
            if every or argument.array.stream == NO_STREAM:
                if arrays is None:
                    arrays = list(call.reader.owners)
                arrays.append(<object>argument.value)
                if argument.category == TORCH:  # A tensor can be given another storage.
                    arrays.append((<object>argument.value).untyped_storage())
    return arrays


cdef inline int keep_alive(Call call) except -1:
    cdef list arrays = arrays_to_keep(call, False) if call.has_special_memory else None
    # In another library's capture the arrays are the caller's duty, as they are for its own operations.
    cdef bint ours = call.stream_object is not None and is_core_stream(call.stream_object)
    if arrays is None and not any_holds() and not ours:
        return 0
    if own_capture(call) == CAPTURING:
        if ours and (arrays := arrays_to_keep(call, True)) is not None:
            hold_for_capture(call.stream, arrays)
        return 0
    if any_holds():
        release_finished()
    if arrays is not None:
        hold_until_done(call.stream, arrays)
    return 0
