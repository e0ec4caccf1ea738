"""Replays recorded launches as a CUDA graph."""


cdef bint has_nodes(Launch launch) except -1:
    """An if_ with nothing to run gets none, since drivers before CUDA 12.8 hang on an empty body."""
    if launch.role == IF_TEST:
        return any([has_nodes(each) for each in launch.body])
    return not is_empty(&launch.call.geometry) or any([result_bytes(output) for output in launch.outputs])


@cython.final
cdef class Executable(CudaGraph):
    """The launches as a CUDA graph, for the streams of one placement."""

    cdef vector[Handle] nodes  # 0 for a launch that has nothing to run
    cdef vector[CUDA_KERNEL_NODE_PARAMS] node_parameters
    cdef vector[uint64_t] conditions  # For a launch that tests a flag, the handle that it sets. Each graph has its own.
    cdef vector[char] is_test
    cdef vector[int] stale
    cdef vector[char] is_stale

    cdef int build(self, list launches, list steps, int device) except -1:
        cdef Launch launch
        cdef list scopes = [(0, steps)]
        cdef bint is_line = all([(<Launch>each).body is None and (<Launch>each).waits is None for each in steps])
        self.conditions.resize(len(launches))
        self.is_test = [(<Launch>each).role != KERNEL for each in launches]
        self.nodes.resize(len(launches))
        self.node_parameters.resize(len(launches))
        self.is_stale.resize(len(launches))
        with self:
            for body, members in scopes:
                if body:
                    self.capture_into(body)
                scopes += self.capture_steps(members, device, is_line)
        for launch in launches:
            if self.nodes[launch.index]:
                parameters = &self.node_parameters[launch.index]
                check(cu.cuGraphKernelNodeGetParams(self.nodes[launch.index], parameters), "Reading a graph")
                parameters.kernelParams, parameters.extra = launch.call.pointers.data(), <void**>NULL
        return 0

    cdef list capture_steps(self, list steps, int device, bint is_line):
        """Capture the launches of one scope. Return the empty graph and the body of each block among them."""
        cdef Launch launch
        cdef list blocks = []
        cdef dict ends = {}
        for launch in steps:
            if launch.waits is not None:
                self.continue_from(list(dict.fromkeys([node for index in launch.waits for node in ends[index]])))
            if launch.body is None:
                self.capture(launch, device, is_line)
            elif has_nodes(launch):
                blocks.append((self.capture_block(launch, device), launch.body))
            if launch.waits is not None:
                ends[launch.index] = self.newest_nodes()
        return blocks

    cdef Handle capture_block(self, Launch test, int device) except 0:
        cdef uint64_t condition = self.new_condition()
        self.conditions[test.index] = condition
        if test.role == WHILE_TEST:
            self.conditions[(<Launch>test.body[len(test.body) - 1]).index] = condition
        self.capture(test, device, False)
        return self.add_block(condition, test.role == WHILE_TEST)

    cdef int capture(self, Launch launch, int device, bint is_line) except -1:
        cdef Handle kernel = (<GpuFunction>launch.function).loaded[device].kernel
        cdef Call call = launch.call
        cdef Geometry geometry = call.geometry
        cdef Output output
        geometry.programmatic &= is_line  # It may overlap the launch before it, which only a line puts next to it.
        self.pass_condition(launch.index, call.pointers.data())
        for output in launch.outputs:
            if size := result_bytes(output):
                check(cu.cuMemcpyAsync(output.result.array.address, output.start.array.address, size, self.stream),
                      f"{call.name}(): recording a result's fill")
        if not is_empty(&geometry):
            check(launch_kernel(kernel, &geometry, self.stream, call.pointers.data()),
                  f"{call.name}(): recording the launch")
            self.nodes[launch.index] = self.newest_nodes()[0]
        return 0

    cdef inline void pass_condition(self, int index, void** parameters) noexcept nogil:
        if unlikely(self.is_test[index]):
            memcpy(parameters[<int>HANDLE_POSITION], &self.conditions[index], sizeof(uint64_t))

    cdef int update(self) noexcept nogil:
        """Give the driver the bytes that have changed. They reach later replays only, never one that is queued."""
        cdef int status, index
        while not self.stale.empty():
            index = self.stale.back()
            self.pass_condition(index, self.node_parameters[index].kernelParams)
            status = cu.cuGraphExecKernelNodeSetParams(self.executable, self.nodes[index], &self.node_parameters[index])
            if status != CUDA_SUCCESS:
                return status
            self.is_stale[index] = False
            self.stale.pop_back()
        return CUDA_SUCCESS


cdef class GpuReplay(Replay):
    cdef dict by_placement
    cdef list executables  # The same, which are quicker to go through.
    cdef Executable latest
    cdef bint is_outdated  # Whether `latest` has code or edges that the launches no longer have.
    # The end of the last replay. `retire` hands the event to a hold, so one that is not needed is reused.
    cdef Handle event
    cdef Stream last_stream
    cdef Hold last_replay

    def __cinit__(self):
        self.by_placement, self.executables = {}, []

    def __dealloc__(self):
        if self.event:
            cu.cuEventDestroy(self.event)

    cdef Executable executable_for(self, Stream stream):
        cdef Placement placement
        cdef Executable executable
        memset(&placement, 0, sizeof(Placement))
        check(cu.cuStreamGetCtx(stream, &placement.context, &placement.green)
              or cu.cuStreamGetPriority(stream, &placement.priority), "Reading a stream")
        if self.latest is not None and not self.is_outdated and not placement.green and not memcmp(
                &placement, &self.latest.placement, sizeof(Placement)):
            return self.latest
        key = placement.context, placement.green and green.identity(placement.green), placement.priority
        if (executable := self.by_placement.get(key)) is None:
            if placement.green:
                self.check_cooperative(placement.green)
            executable = Executable.__new__(Executable)
            memcpy(&executable.placement, &placement, sizeof(Placement))
            check(cu.cuCtxPushCurrent(placement.context), "Switching contexts")
            try:
                executable.build(self.launches, self.steps, self.device)
            finally:
                leave_device(True)
            self.by_placement[key] = executable
            self.executables.append(executable)
        return executable

    cdef int check_cooperative(self, Handle green_context) except -1:
        """The driver checks a direct launch against a green context's share of the device, but not a graph's."""
        cdef Launch launch
        for launch in self.launches:
            if launch.call.geometry.cooperative:
                shape = describe_geometry(&launch.call.geometry)
                resident = launch.function.resident_blocks(
                    self.device, block_threads(&launch.call.geometry), shape.shared)
                green.admit_cooperative(launch.call.name, shape, resident, self.device, green_context, check_status)
        return 0

    cdef int changed(self, int index) except -1:
        cdef Executable executable
        for executable in self.executables:
            if executable.nodes[index] and not executable.is_stale[index]:
                executable.is_stale[index] = True
                executable.stale.push_back(index)
        return 0

    cdef int changed_nodes(self) except -1:
        self.by_placement, self.executables, self.is_outdated = {}, [], True
        return 0

    cdef int retire(self, object objects) except -1:
        # Replays of one graph run one after the other, so the last one speaks for them all.
        if self.event and devices:
            self.last_replay = hold_until(self.event, self.last_stream, [objects])
            self.event = 0
            release_finished()
        elif self.last_replay is not None and self.last_replay.objects is not None:
            self.last_replay.objects.append(objects)
        return 0

    cdef int launch(self, Call call) except -1:
        require()
        cdef bint entered = enter_device(choose_device(call, self.device))
        cdef Executable executable
        cdef Handle earlier = 0
        cdef int status
        try:
            plan_order(call, self.device)
            if own_capture(call) != NOT_CAPTURING:
                raise LaunchError("A Graph cannot be replayed during a capture of its stream.")
            executable = self.executable_for(call.stream)
            if self.latest is not None and executable is not self.latest:
                earlier = self.event or (0 if self.last_replay is None else self.last_replay.event)
            self.announce()
            self.latest, self.last_stream, self.is_outdated = executable, call.stream, False
            with nogil:
                status = (executable.update() or (earlier and cu.cuStreamWaitEvent(call.stream, earlier, 0))
                          or wait_for_producers(call) or cu.cuGraphLaunch(executable.executable, call.stream)
                          or record_event(&self.event, call.stream) or make_producers_wait(call))
            check(status, "Replaying a graph")
            if call.handles is not None:
                hold_until_done(call.stream, call.handles)
            if any_holds():
                release_finished()
            for function in self.functions:
                if len((<Function>function).waits):
                    return finish_for_jax(call)
        finally:
            leave_device(entered)
        return 0
