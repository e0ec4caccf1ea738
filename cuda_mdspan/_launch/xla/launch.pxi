"""A traced call in the form in which XLA's handler runs it, on either target."""

cdef extern from "xla/handler.h" namespace "xla_handler" nogil:
    cppclass XlaSlot "xla_handler::slot":
        int operand, result
        size_t offset
        const void* leaf
        vector[int64_t] shape

    cppclass XlaWork "xla_handler::launch":
        string name
        bint is_for_gpu
        size_t size
        vector[size_t] parameters
        vector[XlaSlot] slots
        int64_t operands, results
        void (*run)(void*, uintptr_t, uintptr_t, void**, string*) noexcept nogil
        void (*fetch)(void*, uintptr_t, void*, const void*, size_t, string*) noexcept nogil
        cpp_bool (*place)(const void*, uintptr_t, char*) noexcept nogil
        void* owner

    void add_xla_work "xla_handler::add"(int64_t, const XlaWork*) except +
    void* xla_handler_address "xla_handler::address"(bint, bint)

cdef extern from "xla/host.h" namespace "xla_handler" nogil:
    cppclass HostLaunch "xla_handler::host_launch":
        uintptr_t run, new_workspace
        vector[char] launch
        size_t report_size

    ctypedef struct FloatState "std::fenv_t":
        pass

    FloatState keep_subnormals()
    int restore_floats "std::fesetenv"(const FloatState*)
    vector[char] run_on_host(const HostLaunch&, void**)

cdef extern from * nogil:
    uint64_t atomic_or "__sync_fetch_and_or"(uint64_t*, uint64_t)
    bint Py_IsInitialized()

# The launch on one GPU. Its kernels are 0 where it cannot run.
cdef struct XlaTarget:
    Handle kernels[2]
    Geometry geometry


def xla_handler(bint is_on_gpu, bint may_be_captured):
    return PyCapsule_New(xla_handler_address(is_on_gpu, may_be_captured), NULL, NULL)


@cython.final
cdef class XlaLaunch:
    """`slots` has for each array: its leaf, its index among the operands and among the results, and XLA's shape.

    `gpus` are the devices that JAX may run it on. It holds two kernels: the variant for the traced call, and the
    general code, for buffers that are less aligned than the variant was told.
    """

    cdef readonly Function function
    cdef readonly bytes content  # What tells it from the function's other launches, in any process.
    cdef readonly bytes packed  # The parameters of the traced call. The handler gets these anew with each.
    cdef readonly bytes runner_launch  # On the CPU target. It has addresses of this process.
    cdef XlaWork work
    cdef HostLaunch hosts[2]
    cdef tuple host_functions
    cdef tuple sanitized  # The geometry and the arrays, for a kernel that has the sanitizer.
    cdef vector[XlaTarget] targets  # by device
    cdef dict refusals  # by device
    cdef uint64_t* launched_on

    def __init__(self, Trace trace not None, list slots not None, gpus, bint has_static_shapes):
        cdef Call call = trace.call
        cdef XlaSlot slot
        add_stored_handles(call, trace.function.stored or {})
        if call.handles is not None:
            raise ArgumentError(
                f"{trace.function.name}(): a variable of its module holds a texture, and JAX could not order the "
                "launch against its updates.\nLaunch outside the traced function, on a result that you allocate.")
        self.function, self.work.name, self.work.owner = trace.function, trace.function.name.encode(), <void*>self
        self.work.size, self.work.place = call.plan.size, place_buffer
        self.work.parameters = [call.plan.leaves[index].offset for index in range(call.plan.count)]
        for index, slot.operand, slot.result, slot.shape in slots:
            argument = &call.arguments[index]
            slot.offset, slot.leaf = argument.offset, argument.leaf
            self.work.slots.push_back(slot)
            self.work.operands += slot.operand >= 0
            self.work.results += slot.result >= 0
        call.geometry.has_static_shapes = has_static_shapes
        content = [slots, [slot.offset for slot in self.work.slots], spell_geometry(&call.geometry)]
        if isinstance(self.function, GpuFunction):
            self.fit_gpus(<GpuFunction>self.function, call, gpus)
        else:
            self.fit_host(call)
        self.content = repr(content + (list_facts(call) if call.known.size() else [])).encode()
        for slot in self.work.slots:
            store(call.data.data() + slot.offset, (<const Leaf*>slot.leaf).handle, 0)
        self.packed = call.data.data()[:call.plan.size]

    cdef int fit_host(self, Call call) except -1:
        self.host_functions = fit_call(call, NO_DEVICE), self.function
        self.work.run, self.work.fetch = run_xla_on_host, fetch_on_host
        for index in range(0 if is_empty(&call.geometry) else 2):
            host = &self.hosts[index]
            host.run, host.new_workspace, self.runner_launch, host.report_size = (
                self.host_functions[index].native_launch(describe_geometry(&call.geometry)))
            host.launch.assign(<char*>self.runner_launch, <char*>self.runner_launch + len(self.runner_launch))
        if self.function.is_sanitized and not is_empty(&call.geometry):
            self.work.run, self.sanitized = run_xla_sanitized, (describe_geometry(&call.geometry), list_passed(call))
        return 0

    cdef int fit_gpus(self, GpuFunction function, Call call, gpus) except -1:
        """A device that refuses the launch matters only if JAX chooses it, or if all do."""
        cdef Geometry unfitted = call.geometry
        cdef int device
        if function.bounds is not None:
            raise LaunchError(
                f"{function.name}() has bounds checks on, so its launch waits for the kernel, which one in JAX cannot."
                "\nCompile the module with check_bounds=False. The CPU target checks bounds in JAX too.")
        if isinstance(call.stream_object, GraphBuilder):
            raise ArgumentError(f"{function.name}(): JAX runs this call, so a GraphBuilder cannot record it.")
        self.work.run, self.work.fetch = run_xla_on_gpu, fetch_on_gpu
        self.work.is_for_gpu, self.refusals = True, {}
        self.launched_on = &function.launched_on
        self.targets.resize(require() if gpus else 0)
        for device in gpus:
            call.geometry = unfitted
            try:
                with on_device(device):
                    variant = <GpuFunction>fit_call(call, device)
                    find_function(&function.loaded[device])  # Loading is no work for a stream that XLA captures.
                    find_function(&variant.loaded[device])
                    if function.stored:
                        function.announce_stored(device)
                self.targets[device].kernels = [variant.loaded[device].kernel, function.loaded[device].kernel]
                self.targets[device].geometry = call.geometry
            except LaunchError as error:
                self.refusals[device] = str(error)
                if len(self.refusals) == len(gpus):
                    raise
        return 0

    def register(self, int64_t key):
        """From now on the handler runs this launch for `key`, and it lives as long as the process."""
        Py_XINCREF(<PyObject*>self)
        add_xla_work(key, &self.work)

    cdef str explain_gpu(self, int device, int status):
        try:
            check(status, f"{self.function.name}(): the launch")
        except LaunchError as error:
            return str(error)
        return self.refusals.get(device, f"{self.function.name}() was not traced for device {device}.")


cdef tuple spell_geometry(const Geometry* geometry):
    """All of a resolved geometry that is the same in any process."""
    return (tuple(describe_geometry(geometry)), geometry.sizing, geometry.default_block, geometry.count_rank,
            [geometry.count[axis] for axis in range(3)], geometry.programmatic, geometry.policy)


cdef cpp_bool place_buffer(const void* leaf, uintptr_t address, char* out) noexcept nogil:
    return move_address(<const Leaf*>leaf, 0, address, out)


cdef void run_xla_on_gpu(void* owner, Stream stream, uintptr_t bits, void** arguments, string* error) noexcept nogil:
    cdef vector[XlaTarget]* targets = &(<XlaLaunch>owner).targets
    cdef Handle context = 0, green = 0
    cdef int device = 0, status = CUDA_SUCCESS
    if targets.size() > 1:
        status = cu.cuStreamGetCtx(stream, &context, &green) or find_device(context, &device)
    cdef XlaTarget* target = targets.data() + device if <size_t>device < targets.size() else <XlaTarget*>NULL
    if status == CUDA_SUCCESS and target != NULL and target.kernels[0]:
        if is_empty(&target.geometry):
            return
        atomic_or((<XlaLaunch>owner).launched_on, <uint64_t>1 << (device & 63))
        status = launch_kernel(target.kernels[bits % VARIANT_ALIGNMENT != 0], &target.geometry, stream, arguments)
        if status == CUDA_SUCCESS:
            return
    fail_on_gpu(owner, device, status, error)


cdef void fetch_on_gpu(
    void* owner, Stream stream, void* to, const void* source, size_t size, string* error
) noexcept nogil:
    cdef int mode = relax_capture()
    cdef int status = cu.cuMemcpyAsync(<uintptr_t>to, <uintptr_t>source, size, stream) or cu.cuStreamSynchronize(stream)
    restore_capture(mode)
    if status != CUDA_SUCCESS:
        fail_on_gpu(owner, NO_DEVICE, status, error)


cdef void fail_on_gpu(void* owner, int device, int status, string* error) noexcept nogil:
    error.assign(<const char*>"The kernel could not be launched.")
    if Py_IsInitialized():
        word_gpu_failure(owner, device, status, error)


cdef void fetch_on_host(
    void* owner, Stream stream, void* to, const void* source, size_t size, string* error
) noexcept nogil:
    memcpy(to, source, size)


cdef void run_xla_on_host(void* owner, Stream stream, uintptr_t bits, void** arguments, string* error) noexcept nogil:
    cdef vector[char] report
    cdef bint is_general = bits % VARIANT_ALIGNMENT != 0
    if (<XlaLaunch>owner).hosts[is_general].run:
        report = run_on_host((<XlaLaunch>owner).hosts[is_general], arguments)
    if not report.empty():
        error.assign(<const char*>"The kernel failed.")
        if Py_IsInitialized():
            word_host_failure(owner, is_general, &report, error)


# A failure is worded as that of any other launch. Only these three take the GIL.
cdef void run_xla_sanitized(
    void* owner, Stream stream, uintptr_t bits, void** arguments, string* error
) noexcept with gil:
    cdef FloatState of_xla = keep_subnormals()
    shape, passed = (<XlaLaunch>owner).sanitized
    try:
        (<XlaLaunch>owner).function.run_sanitized(shape, <uintptr_t>arguments, passed)
    except BaseException as failure:
        error[0] = word_failure(failure)
    restore_floats(&of_xla)


cdef void word_gpu_failure(void* owner, int device, int status, string* error) noexcept with gil:
    error[0] = (<XlaLaunch>owner).explain_gpu(device, status).encode(errors="replace")


cdef void word_host_failure(void* owner, bint is_general, vector[char]* report, string* error) noexcept with gil:
    failure = (<XlaLaunch>owner).host_functions[is_general].explain(report.data()[:report.size()])
    error[0] = word_failure(failure)


cdef bytes word_failure(object failure):
    return f"{type(failure).__name__}: {failure}".encode(errors="replace")
