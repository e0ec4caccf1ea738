"""Replays recorded launches as a CUDA graph."""


cdef class GpuReplay(Replay):
    cdef Handle graph, executable
    cdef vector[Handle] nodes  # 0 for a launch of no blocks
    cdef vector[CUDA_KERNEL_NODE_PARAMS] node_parameters
    cdef vector[int] stale
    cdef vector[char] is_stale
    # The end of the last replay. `retire` hands the event to a hold, so one that is not needed is reused.
    cdef Handle event
    cdef Stream last_stream
    cdef Hold last_replay

    def __init__(self, list launches, int device):
        cdef Launch launch
        cdef Stream stream = NO_STREAM
        cdef bint entered = enter_device(device)
        cdef int mode = relax_capture()
        self.launches, self.device = launches, device
        self.nodes.resize(len(launches))
        self.node_parameters.resize(len(launches))
        self.is_stale.resize(len(launches))
        try:
            for launch in launches:
                launch.function.fit(launch.call, device)
            check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "Creating a stream")
            self.capture(stream)
        finally:
            if stream != NO_STREAM:
                cu.cuStreamDestroy(stream)
            restore_capture(mode)
            leave_device(entered)

    def __dealloc__(self):
        cdef int mode
        if self.event:
            cu.cuEventDestroy(self.event)
        if self.graph:
            mode = relax_capture()
            if self.executable:
                cu.cuGraphExecDestroy(self.executable)  # The driver lets queued replays finish first.
            cu.cuGraphDestroy(self.graph)
            restore_capture(mode)

    cdef int capture(self, Stream stream) except -1:
        """Builds the graph by capture, so that a node gets its attributes just as a launch does."""
        cdef Call call
        cdef Handle* newest
        cdef void* edges
        cdef size_t index, count
        cdef int state, status
        check(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED), "Starting a graph")
        try:
            for index in range(self.nodes.size()):
                call, function = (<Launch>self.launches[index]).call, (<Launch>self.launches[index]).function
                if not is_empty(&call.geometry):
                    check(launch_kernel((<GpuFunction>function).loaded[self.device].kernel,
                                        &call.geometry, stream, call.pointers.data())
                          or cu.cuStreamGetCaptureInfo(stream, &state, NULL, NULL, &newest, &edges, &count),
                          f"{call.name}(): recording the launch")
                    self.nodes[index] = newest[0]
        finally:
            status = cu.cuStreamEndCapture(stream, &self.graph)
        check(status, "Ending a graph")
        for index in range(self.nodes.size()):
            if self.nodes[index]:
                check(cu.cuGraphKernelNodeGetParams(self.nodes[index], &self.node_parameters[index]),
                      "Reading a graph")
                self.node_parameters[index].kernelParams = (<Launch>self.launches[index]).call.pointers.data()
                self.node_parameters[index].extra = NULL
        with nogil:
            status = cu.cuGraphInstantiateWithFlags(
                &self.executable, self.graph, CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)
        return check(status, "Instantiating a graph")

    cdef int changed(self, int index) except -1:
        if self.nodes[index] and not self.is_stale[index]:
            self.is_stale[index] = True
            self.stale.push_back(index)
        return 0

    cdef int retire(self, object objects) except -1:
        # Replays of one graph run one after the other, so the last one speaks for them all.
        if self.event:
            self.last_replay = hold_until(self.event, self.last_stream, [objects])
            self.event = 0
            release_finished()
        elif self.last_replay is not None and self.last_replay.objects is not None:
            self.last_replay.objects.append(objects)
        return 0

    cdef int update_and_launch(self, Call call) noexcept nogil:
        cdef int status, index
        # An update reaches later replays only, never one that is already queued.
        while not self.stale.empty():
            index = self.stale.back()
            status = cu.cuGraphExecKernelNodeSetParams(
                self.executable, self.nodes[index], &self.node_parameters[index])
            if status != CUDA_SUCCESS:
                return status
            self.is_stale[index] = False
            self.stale.pop_back()
        return (wait_for_producers(call) or cu.cuGraphLaunch(self.executable, call.stream)
                or record_event(&self.event, call.stream) or make_producers_wait(call))

    cdef int launch(self, Call call) except -1:
        cdef bint entered = enter_device(choose_device(call, self.device))
        cdef int status
        try:
            plan_order(call, self.device)
            if own_capture(call) != NOT_CAPTURING:
                raise LaunchError("A Graph cannot be replayed during a capture of its stream.")
            self.last_stream = call.stream
            with nogil:
                status = self.update_and_launch(call)
            check(status, "Replaying a graph")
            if any_holds():
                release_finished()
        finally:
            leave_device(entered)
        return 0
