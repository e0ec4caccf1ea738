"""The GPU target's launch, and its replay of recorded launches as a CUDA graph."""

from libc.stdint cimport int64_t
from libc.stdlib cimport getenv
from libc.string cimport memcmp, strcmp
from libcpp.vector cimport vector

from cuda_mdspan._native.array cimport DEVICE, HOST, NO_DEVICE, UNLOCATED, Array, count_elements
from cuda_mdspan._native.call cimport Argument, Call
from cuda_mdspan._native.driver cimport (
    NO_STREAM, NON_BLOCKING, PINNED_MEMORY, RELAXED_CAPTURE, SUCCESS, UNKNOWN_MEMORY, Handle, KernelNode,
    LaunchAttribute, LaunchDescription, Pointer, Stream, check, cu, current_device, devices, enter_device,
    fail, leave_device, locate, relax_capture, require, restore_capture)
from cuda_mdspan._native.function cimport Function, Replay
from cuda_mdspan._native.geometry cimport (
    GIVEN, GRID_STRIDE, NO_POLICY, Geometry, block_threads, describe_geometry, fit_block, fit_grid, is_empty)
from cuda_mdspan._native.holds cimport Hold, any_holds, hold_for_capture, hold_until_done, release_finished
from cuda_mdspan._native.ordering cimport choose_device, make_producers_wait, plan_order, wait_for_producers
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.producers cimport READ
from cuda_mdspan._native.staging cimport Staging
from cuda_mdspan._native.streams cimport CAPTURING, NOT_CAPTURING, capture_state, is_core_stream

from cuda_mdspan._errors import LaunchError
from cuda_mdspan._refusals import Refusal

# CUlaunchAttributeID
cdef enum:
    COOPERATIVE = 2
    CLUSTER = 4
    CLUSTER_POLICY = 5
    PROGRAMMATIC = 6
    PRIORITY = 8

cdef enum:
    USE_NODE_PRIORITY = 8


cdef inline int* add_attribute(LaunchDescription* launch, int identity) noexcept nogil:
    cdef LaunchAttribute* attribute = &launch.attributes[launch.attribute_count]
    launch.attribute_count += 1
    attribute.id = identity
    return attribute.value


cdef int launch_kernel(Handle kernel, const Geometry* geometry, Stream stream, void** pointers) noexcept nogil:
    cdef LaunchAttribute attributes[5]
    cdef LaunchDescription launch
    cdef int* cluster
    cdef int axis
    for axis in range(3):
        launch.grid[axis], launch.block[axis] = geometry.grid[axis], geometry.block[axis]
    launch.shared, launch.stream = geometry.shared, stream
    launch.attributes, launch.attribute_count = attributes, 0
    if geometry.cluster[0]:
        cluster = add_attribute(&launch, CLUSTER)
        cluster[0], cluster[1], cluster[2] = geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]
    if geometry.cooperative:
        add_attribute(&launch, COOPERATIVE)[0] = 1
    if geometry.programmatic:
        add_attribute(&launch, PROGRAMMATIC)[0] = 1
    if geometry.policy != NO_POLICY:
        add_attribute(&launch, CLUSTER_POLICY)[0] = geometry.policy
    if geometry.priority:
        add_attribute(&launch, PRIORITY)[0] = geometry.priority
    return cu.cuLaunchKernelEx(&launch, kernel, pointers, NULL)


cdef inline bint needs_copy(const Array* array) noexcept:
    return array.memory == HOST and count_elements(array, array.rank) != 0


cdef int first_to_copy(Call call) noexcept:
    cdef int index
    for index in range(call.count):
        if call.arguments[index].outcome == READ and needs_copy(&call.arguments[index].array):
            return index
    return -1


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
                arrays.append(call.values[index])
    return arrays


cdef int keep_alive(Call call) except -1:
    cdef list arrays = arrays_to_keep(call, False)
    # In another library's capture the arrays are the caller's duty, as they are for its own operations.
    cdef bint ours = call.stream_object is not None and is_core_stream(call.stream_object)
    if arrays is None and not any_holds() and not ours:
        return 0
    if capture_state(call.stream) == CAPTURING:
        if ours and (arrays := arrays_to_keep(call, True)) is not None:
            hold_for_capture(call.stream, arrays)
        return 0
    if any_holds():
        release_finished()
    if arrays is not None:
        hold_until_done(call.stream, arrays)
    return 0


cdef class GpuFunction(Function):
    """A subclass provides the cold work: `load`, `allow_shared`, `admit` and `resident_blocks`.

    `bounds`, if given, is the image's failure record; launches then wait, and report what it holds.
    """

    runs_on = "gpu"

    def __init__(self, str name, signature, bounds=None):
        super().__init__(name, signature)
        self.bounds = bounds

    cdef int check_array(self, const Parameter* parameter, Array* array, bint recorded) except -1:
        cdef Pointer pointer
        cdef const char* staging
        if (array.memory == DEVICE and not parameter.needs_managed) or count_elements(array, array.rank) == 0:
            return 0
        if array.memory == HOST:
            staging = getenv("CUDA_MDSPAN_STAGING")
            if parameter.needs_managed:
                raise Refusal("not managed")
            if recorded:
                raise Refusal("not replayable")
            if staging != NULL and strcmp(staging, "0") == 0:
                raise Refusal("staging off")
            return 0
        locate(array.address, &pointer)
        if pointer.memory_type == UNKNOWN_MEMORY:
            raise Refusal("not device memory")
        if parameter.needs_managed and not pointer.managed:
            raise Refusal("not managed")
        if array.memory == UNLOCATED:
            array.memory = DEVICE
            array.device = NO_DEVICE if pointer.managed or pointer.memory_type == PINNED_MEMORY else pointer.device
        return 0

    cdef Loaded* load_on(self, int device) except NULL:
        if self.loaded.empty():
            self.loaded.resize(devices)
        cdef Loaded* loaded = &self.loaded[device]
        if not loaded.kernel:
            kernel, loaded.max_threads, loaded.has_fixed_cluster = self.load(device)
            loaded.kernel = kernel
        return loaded

    cdef int fit(self, Call call, int device) except -1:
        cdef Loaded* loaded = self.load_on(device)
        cdef Geometry* geometry = &call.geometry
        cdef int64_t threads, resident = 0
        fit_block(geometry, self.name, loaded.max_threads)
        if geometry.shared > loaded.shared_allowed:
            loaded.shared_allowed = self.allow_shared(device, geometry.shared)
        if geometry.sizing == GRID_STRIDE:
            threads, resident = block_threads(geometry), loaded.resident_blocks
            if threads != loaded.resident_threads or geometry.shared != loaded.resident_shared:
                resident = self.resident_blocks(device, threads, geometry.shared)
                loaded.resident_threads, loaded.resident_shared = threads, geometry.shared
                loaded.resident_blocks = resident
        if geometry.sizing != GIVEN:
            fit_grid(geometry, self.name, resident)
        if geometry.cluster[0] or geometry.cooperative or geometry.priority or loaded.has_fixed_cluster:
            if memcmp(geometry, &loaded.admitted, sizeof(Geometry)) != 0:
                self.admit(device, describe_geometry(geometry))
                loaded.admitted = geometry[0]
        return 0

    cdef int run(self, Call call) except -1:
        if devices == 0:
            require()
        cdef int device = choose_device(call, self.check_arrays(call, False))
        cdef bint stages = first_to_copy(call) >= 0
        cdef bint entered = enter_device(device)
        try:
            self.fit(call, device)
            if is_empty(&call.geometry):
                return 0
            plan_order(call, device)
            if stages or self.bounds is not None:
                return self.submit_and_wait(call, device, stages)
            return self.submit(call, device)
        finally:
            leave_device(entered)

    cdef int submit(self, Call call, int device) except -1:
        cdef Handle kernel = self.loaded[device].kernel
        cdef int status
        with nogil:
            status = (wait_for_producers(call)
                      or launch_kernel(kernel, &call.geometry, call.stream, call.pointers.data())
                      or make_producers_wait(call))
        if status != SUCCESS:
            fail(status, f"{self.name}(): the launch")
        return keep_alive(call)

    cdef int submit_and_wait(self, Call call, int device, bint stages) except -1:
        """A launch with host arrays or bounds checks, for either of which the host may have to wait."""
        if capture_state(call.stream) != NOT_CAPTURING:
            if stages:
                call.refuse(first_to_copy(call), Refusal("not replayable"))
            raise unrecordable(self.name)
        cdef Staging staging = Staging.__new__(Staging, call, device)
        cdef int mode = relax_capture()
        try:
            staging.upload()
            if self.bounds is None:
                self.submit(call, device)
            else:
                with self.bounds.watch(self.name, device, call.stream):
                    self.submit(call, device)
            staging.download()
        finally:
            staging.close()
            restore_capture(mode)
        return 0

    cdef int check_recordable(self, Call call) except -1:
        require()
        if self.bounds is not None:
            raise unrecordable(self.name)
        cdef int device = self.check_arrays(call, True)
        return self.fit(call, choose_device(call, device))

    cdef Replay replay(self, list functions, list calls, int device):
        return GpuReplay(functions, calls, current_device() if device == NO_DEVICE else device)


cdef object unrecordable(str name):
    return LaunchError(
        f"{name}() has bounds checks on, so its launch waits for the kernel. That cannot be captured or "
        "recorded in a graph.\nCompile the module with check_bounds=False."
    )


cdef class GpuReplay(Replay):
    cdef Handle graph, executable
    cdef vector[Handle] nodes  # 0 for a launch of no blocks
    cdef vector[KernelNode] node_parameters
    cdef vector[int] stale
    cdef vector[char] is_stale
    cdef Hold last_replay
    cdef bint polled

    def __init__(self, list functions, list calls, int device):
        cdef Stream stream = NO_STREAM
        cdef bint entered = enter_device(device)
        cdef int mode = relax_capture()
        self.functions, self.calls, self.device = functions, calls, device
        self.nodes.resize(len(calls))
        self.node_parameters.resize(len(calls))
        self.is_stale.resize(len(calls))
        try:
            for function, call in zip(functions, calls):
                (<GpuFunction>function).fit(call, device)
            check(cu.cuStreamCreate(&stream, NON_BLOCKING), "Creating a stream")
            self.capture(stream)
        finally:
            if stream != NO_STREAM:
                cu.cuStreamDestroy(stream)
            restore_capture(mode)
            leave_device(entered)

    def __dealloc__(self):
        # The driver lets queued replays finish first.
        if self.executable:
            cu.cuGraphExecDestroy(self.executable)
        if self.graph:
            cu.cuGraphDestroy(self.graph)

    cdef int capture(self, Stream stream) except -1:
        """Builds the graph by capture, so that a node gets its attributes just as a launch does."""
        cdef Call call
        cdef Handle* newest
        cdef void* edges
        cdef size_t index, count
        cdef int state, status
        check(cu.cuStreamBeginCapture(stream, RELAXED_CAPTURE), "Starting a graph")
        try:
            for index in range(self.nodes.size()):
                call = self.calls[index]
                if not is_empty(&call.geometry):
                    check(launch_kernel((<GpuFunction>self.functions[index]).loaded[self.device].kernel,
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
                self.node_parameters[index].parameters = (<Call>self.calls[index]).pointers.data()
                self.node_parameters[index].extra = NULL
        with nogil:
            status = cu.cuGraphInstantiateWithFlags(&self.executable, self.graph, USE_NODE_PRIORITY)
        return check(status, "Instantiating a graph")

    cdef int changed(self, int index) except -1:
        if self.nodes[index] and not self.is_stale[index]:
            self.is_stale[index] = True
            self.stale.push_back(index)
        return 0

    cdef int retire(self, object objects) except -1:
        # Replays of one graph run one after the other, so the last one speaks for them all.
        if self.last_replay is not None and self.last_replay.objects is not None:
            if not self.polled:
                self.polled = True
                release_finished()
            if self.last_replay.objects is not None:
                self.last_replay.objects.append(objects)
        return 0

    cdef int update_and_launch(self, Call call) noexcept nogil:
        cdef int status, index
        # An update reaches later replays only, never one that is already queued.
        while not self.stale.empty():
            index = self.stale.back()
            status = cu.cuGraphExecKernelNodeSetParams(
                self.executable, self.nodes[index], &self.node_parameters[index])
            if status != SUCCESS:
                return status
            self.is_stale[index] = False
            self.stale.pop_back()
        return (wait_for_producers(call) or cu.cuGraphLaunch(self.executable, call.stream)
                or make_producers_wait(call))

    cdef int launch(self, Call call) except -1:
        cdef bint entered = enter_device(choose_device(call, self.device))
        cdef int status
        try:
            plan_order(call, self.device)
            if capture_state(call.stream) != NOT_CAPTURING:
                raise LaunchError("A Graph cannot be replayed during a capture of its stream.")
            with nogil:
                status = self.update_and_launch(call)
            check(status, "Replaying a graph")
            if any_holds():
                release_finished()
            self.last_replay, self.polled = hold_until_done(call.stream, []), False
        finally:
            leave_device(entered)
        return 0
