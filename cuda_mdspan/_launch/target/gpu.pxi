"""The GPU target's launch."""

# A function on one device.
cdef struct Loaded:
    Handle kernel
    # The kernel within the context that it was last launched in.
    Handle function
    unsigned long long context_id
    int max_threads
    int64_t shared_allowed
    bint has_fixed_cluster
    Geometry admitted  # The last geometry that `admit` passed.
    # The last answer of `resident_blocks`.
    int64_t resident_threads
    int64_t resident_shared
    int64_t resident_blocks


cdef inline int* add_attribute(CUlaunchConfig* config, int identity) noexcept nogil:
    cdef CUlaunchAttribute* added = &config.attrs[config.numAttrs]
    config.numAttrs += 1
    added.id = identity
    return added.value


cdef inline int launch_kernel(Handle kernel, const Geometry* geometry, Stream stream, void** data) noexcept nogil:
    cdef CUlaunchConfig config = CUlaunchConfig(
        geometry.grid[0], geometry.grid[1], geometry.grid[2], geometry.block[0], geometry.block[1],
        geometry.block[2], geometry.shared, stream, NULL, 0)
    if unlikely(has_attributes(geometry)):
        return launch_with_attributes(config, kernel, geometry, data)
    return cu.cuLaunchKernelEx(&config, kernel, data, NULL)


cdef int launch_with_attributes(
    CUlaunchConfig config, Handle kernel, const Geometry* geometry, void** data
) noexcept nogil:
    cdef CUlaunchAttribute attributes[5]
    cdef int* cluster
    config.attrs = &attributes[0]
    if geometry.cluster[0]:
        cluster = add_attribute(&config, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        cluster[0], cluster[1], cluster[2] = geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]
    if geometry.cooperative:
        add_attribute(&config, CU_LAUNCH_ATTRIBUTE_COOPERATIVE)[0] = 1
    if geometry.programmatic:
        add_attribute(&config, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)[0] = 1
    if geometry.policy != NO_POLICY:
        add_attribute(&config, CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)[0] = geometry.policy
    if geometry.priority:
        add_attribute(&config, CU_LAUNCH_ATTRIBUTE_PRIORITY)[0] = geometry.priority
    return cu.cuLaunchKernelEx(&config, kernel, data, NULL)


cdef inline Handle current_function(const Loaded* loaded) noexcept:
    """Return `loaded.function` if it belongs to the current context, or else 0. No two contexts have the same id."""
    cdef unsigned long long identity = 0
    if loaded.function and cu.cuCtxGetId(0, &identity) == CUDA_SUCCESS and identity == loaded.context_id:
        return loaded.function
    return 0


cdef Handle find_function(Loaded* loaded) except 0:
    """Find the CUfunction in the current context. Given a CUkernel, the driver spends a tenth of a launch on that."""
    cdef Handle function = current_function(loaded), kernel = loaded.kernel
    cdef unsigned long long identity = 0
    cdef int mode, status
    if function:
        return function
    with nogil:
        mode = relax_capture()
        status = cu.cuCtxGetId(0, &identity) or cu.cuKernelGetFunction(&function, kernel)
        restore_capture(mode)
    check(status, "Loading a kernel")
    loaded.function, loaded.context_id = function, identity
    return function


cdef inline int launch_call(Call call, Handle function, Handle kernel) noexcept nogil:
    cdef int status = launch_kernel(function, &call.geometry, call.stream, call.pointers.data())
    # The driver refuses a CUfunction on another context's stream. A CUkernel serves there too.
    if unlikely(status == CUDA_ERROR_INVALID_HANDLE or status == CUDA_ERROR_INVALID_CONTEXT):
        status = launch_kernel(kernel, &call.geometry, call.stream, call.pointers.data())
    return status


cdef bint driver_accepts(Handle kernel, Call call, int device) except -1:
    """Find whether a launch would be valid, by capturing it. Nothing runs."""
    cdef CudaGraph graph = CudaGraph()
    with on_device(device):
        try:
            with graph:
                check(launch_kernel(kernel, &call.geometry, graph.stream, call.pointers.data()), "Trying a launch")
        except LaunchError:
            return False
    return True


cdef class GpuFunction(Function):
    """A subclass provides the cold work: `load`, `allow_shared`, `admit`, `resident_blocks` and `keep_loaded`.

    `bounds`, if given, is the image's failure record; launches then wait, and report what it holds.
    """

    cdef vector[Loaded] loaded
    cdef object bounds
    cdef public object lease  # The code stays loaded while this lives. None if it stays for good.

    def __init__(self, str name, signature, bounds=None):
        super().__init__(name, signature)
        self.memory, self.bounds = DEVICE, bounds

    cdef int check_memory(self, Argument* argument, Purpose purpose) except -1:
        cdef Array* array = &argument.array
        cdef Pointer pointer
        if count_elements(array, array.rank) == 0:
            return 0
        if array.memory == HOST:
            if argument.leaf.needs_managed:
                raise Refusal("not managed")
            if purpose in (TO_RECORD, TO_STORE):
                raise Refusal("not replayable" if purpose == TO_RECORD else "not storable")
            if getenv("CUDA_MDSPAN_STAGING") != NULL and switch("CUDA_MDSPAN_STAGING") is False:
                raise Refusal("staging off")
            return 0
        require()
        locate(array.address, &pointer)
        if pointer.memory_type == UNKNOWN_MEMORY:
            # What was allocated inside a capture has an address, and no memory until its graph runs.
            buffer = <object>array.producer
            if not (isinstance(buffer, Buffer) and buffer.memory_resource is not None and buffer.is_device_accessible):
                with on_device(current_device()):
                    raise Refusal("not device memory")
            array.memory, array.device = DEVICE, max(buffer.device_id, NO_DEVICE)
        if argument.leaf.needs_managed and not pointer.managed:
            raise Refusal("not managed")
        if array.memory == UNLOCATED:
            array.memory, array.device = DEVICE, device_at(&pointer)
        return 0

    cdef inline Loaded* load_on(self, int device) except NULL:
        check_device(device)
        if self.loaded.empty():
            self.loaded.resize(devices)
        cdef Loaded* loaded = &self.loaded[device]
        if not loaded.kernel:
            kernel, loaded.max_threads, loaded.has_fixed_cluster = self.load(device)
            loaded.kernel = kernel
        return loaded

    cdef int64_t count_resident(self, const Geometry* geometry, int device) except -1:
        cdef Loaded* loaded = &self.loaded[device]
        cdef int64_t threads = block_threads(geometry), shared = geometry.shared
        if threads != loaded.resident_threads or shared != loaded.resident_shared:
            loaded.resident_blocks = self.resident_blocks(device, threads, shared)
            loaded.resident_threads, loaded.resident_shared = threads, shared
        return loaded.resident_blocks

    cdef int fit(self, Call call, int device) except -1:
        if unlikely(self.bounds is not None and call.purpose == TO_RECORD):
            raise unrecordable(self.name)
        cdef Loaded* loaded = self.load_on(device)
        cdef Geometry* geometry = &call.geometry
        cdef int64_t most = 0
        fit_block(geometry, self.name, loaded.max_threads)
        if geometry.shared > loaded.shared_allowed:
            loaded.shared_allowed = self.allow_shared(device, geometry.shared)
        if geometry.sizing == GRID_STRIDE:
            most = whole_waves(geometry, self.count_resident(geometry, device), self.plan.widest, BYTES_PER_THREAD)
        if geometry.sizing != GIVEN:
            self.fit_grid(geometry, most)
        if geometry.cluster[0] or geometry.cooperative or geometry.priority or loaded.has_fixed_cluster:
            if memcmp(geometry, &loaded.admitted, sizeof(Geometry)) != 0:
                # Only the driver knows whether the grid counts clusters, as it does with __block_size__.
                doubt = self.admit(device, describe_geometry(geometry))
                if doubt is not None and not driver_accepts(loaded.kernel, call, device):
                    raise doubt
                loaded.admitted = geometry[0]
        return 0

    cdef int run(self, Call call) except -1:
        cdef int device = call.launch_device
        cdef Handle function = current_function(&self.loaded[device])
        cdef bint entered = not function and enter_device(device)
        try:
            function = function or find_function(&self.loaded[device])
            if unlikely(is_empty(&call.geometry)):
                return self.announce(call, device)
            plan_order(call, device)
            if unlikely(self.bounds is not None or (call.needs_keeping and first_to_stage(call) >= 0)):
                return self.submit_and_wait(call, device, function)
            return self.submit(call, device, function)
        finally:
            leave_device(entered)

    @cython.final
    cdef inline int submit(self, Call call, int device, Handle function) except -1:
        cdef Handle kernel = self.loaded[device].kernel
        cdef int status
        self.announce(call, device)
        with nogil:
            status = wait_for_producers(call) or launch_call(call, function, kernel) or make_producers_wait(call)
        if unlikely(status != CUDA_SUCCESS):
            fail(status, f"{self.name}(): the launch")
        if unlikely(self.lease is not None):
            if own_capture(call) == CAPTURING:
                self.keep_loaded()
            else:
                hold_until_done(call.stream, [self.lease])
        keep_alive(call)
        return finish_for_jax(call) if unlikely(len(self.waits)) else 0

    cdef int submit_and_wait(self, Call call, int device, Handle function) except -1:
        """A launch with host arrays or bounds checks, for either of which the host may have to wait."""
        if own_capture(call) != NOT_CAPTURING:
            if first_to_stage(call) >= 0:
                call.refuse(first_to_stage(call), Refusal("not replayable"))
            raise unrecordable(self.name)
        cdef Staging staging = Staging.__new__(Staging, call, device)
        cdef int mode = relax_capture()
        try:
            staging.upload()
            if self.bounds is None:
                self.submit(call, device, function)
            else:
                with self.bounds.watch(self.name, device, call.stream):
                    self.submit(call, device, function)
            staging.download()
        finally:
            staging.close()
            restore_capture(mode)
        return 0


cdef int finish_for_jax(Call call) except -1:
    """Wait for a launch's stream, since XLA's will not. A capture runs nothing."""
    cdef int mode, status = CUDA_SUCCESS
    if own_capture(call) == NOT_CAPTURING:
        with nogil:
            mode = relax_capture()
            status = cu.cuStreamSynchronize(call.stream)
            restore_capture(mode)
    return check(status, f"{call.name}(): waiting for the kernel")


cdef object unrecordable(str name):
    return LaunchError(
        f"{name}() has bounds checks on, so its launch waits for the kernel. That cannot be captured or "
        "recorded in a graph.\nCompile the module with check_bounds=False."
    )
