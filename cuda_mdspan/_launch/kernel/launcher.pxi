"""Where every launch starts: `launch`, `kernel[...]`, `forall` and `grid_stride` all come to `dispatch`."""


cdef class Recorder:
    """What takes a stream's place to record a launch, as a Graph does."""

    cdef object record(self, Code code, object owner, const Geometry* geometry, tuple args):
        raise NotImplementedError


cdef object dispatch(
    KernelBase kernel, object owner, const Geometry* geometry, object stream, bint is_ordered, Values args
):
    """Launch a call, record it, or hand it to the framework that is tracing.

    `owner` keeps the code loaded. `geometry` is NULL for a tuner, whose candidates each have their own.
    """
    if stream is not None and type(stream) is not CORE_STREAM and unlikely(isinstance(stream, Recorder)):
        return (<Recorder>stream).record(kernel, owner, geometry, to_tuple(args))
    cdef Call call = kernel.idle_call if likely(kernel.idle_call is not None) else Call.__new__(Call)
    kernel.idle_call = call.next_idle
    try:
        call.start(TO_LAUNCH, geometry, stream, is_ordered)
        prepare(call, kernel, args).run(call)  # On a GPU, `GpuFunction.run`.
        return results_of(call) if call.has_pending else None
    except Traced as traced:
        if geometry == NULL:  # A tuner has yet to choose the candidate that the framework gets.
            raise
        framework = traced.framework
    finally:
        call.finish()
        call.next_idle, kernel.idle_call = kernel.idle_call, call
    cdef Launcher launcher = new_launcher(kernel, stream)
    launcher.geometry = geometry[0]
    return kernel._launch_traced(framework, launcher, to_tuple(args))


@cython.final
@cython.freelist(8)
cdef class Launcher:
    """A kernel with its configuration. Call it with the kernel's arguments, as often as you like.

    It pickles and deep-copies unless it has a stream or a graph.
    """

    cdef KernelBase kernel
    cdef Geometry geometry
    cdef object stream
    cdef Vectorcall vectorcall

    def __call__(self, *args, **keywords):
        if self.kernel is None:
            raise ArgumentError("A launcher comes from kernel[grid, block], forall or grid_stride.")
        return PyVectorcall_Call(self, args, keywords)

    def __repr__(self):
        return "<cuda_mdspan.Launcher>" if self.kernel is None else f"<cuda_mdspan.Launcher {self._spelling}>"

    def __reduce__(self):
        if self.kernel is None:
            raise ArgumentError("A launcher comes from kernel[grid, block], forall or grid_stride.")
        if self.stream is not None and not (type(self.stream) is int and self.stream == 0):
            raise Error(
                f"{self._spelling} is bound to a {type_name(self.stream)}, which belongs to this process and cannot "
                "be copied.\nKeep the kernel, or a launcher without one, which runs on the stream of its arrays.")
        return self.kernel._reduce_launcher(configuration_of(&self.geometry), self.stream)

    @property
    def _spelling(self):
        """The expression that makes this launcher, without its stream."""
        sizing, size, block, shared, *_ = configuration_of(&self.geometry)
        if sizing == "brackets":
            form = f"[{', '.join([repr(size), repr(block)] + ['...', repr(shared)] * bool(shared))}]"
        else:
            given = [repr(size)] * (size is not None) + [f"block={block!r}"] * (block is not None)
            form = f".{sizing}({', '.join(given + [f'shmem_size={shared!r}'] * bool(shared))})"
        return self.kernel.name + form

    @property
    def choices(self):
        """What a launcher from `autotune` has chosen so far, for each kind of arguments. Any other has none."""
        return [] if self.kernel is None else self.kernel._choices_so_far()

    def specialize(self, /, *args, **keywords):
        """Compile what this call would run, and return it as a Kernel. Nothing is launched.

        It needs no GPU, and NumPy arrays and meta tensors serve as examples. The result's `attributes` are those of
        that code. Launching the result is the same as launching the kernel, so any arguments are safe.
        """
        if self.kernel is None:
            raise ArgumentError("A launcher comes from kernel[grid, block], forall or grid_stride.")
        kernel, args = self.kernel._bind(args, keywords)
        cdef Launcher launcher = new_launcher(kernel, self.stream)
        launcher.geometry = self.geometry
        return kernel._specialize_launch(launcher, args)

    @property
    def _parts(self):
        """The kernel, the configuration and the stream."""
        return self.kernel, configuration_of(&self.geometry), self.stream


cdef object call_launcher(Launcher self, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Values values = Values(args, PyVectorcall_NARGS(flagged_count))
    if keywords != NULL and <tuple>keywords:
        return call_with_keywords(self, values, <tuple>keywords)
    cdef Borrowed kernel = <Borrowed>self.kernel, stream = <Borrowed>self.stream
    return dispatch(<KernelBase>kernel, <object>kernel, &self.geometry, <object>stream, True, values)


cdef object call_with_keywords(Launcher self, Values args, tuple keywords):
    cdef Borrowed kernel = <Borrowed>self.kernel, stream = <Borrowed>self.stream
    chosen = (<KernelBase>kernel).choose_kernel(args, keywords)
    arranged = (<KernelBase>kernel).arrange(args, keywords, chosen)
    return dispatch(<KernelBase>chosen, chosen, &self.geometry, <object>stream, True, from_tuple(arranged))


cdef Launcher sample_launcher = Launcher.__new__(Launcher)
allow_vectorcall(sample_launcher, &sample_launcher.vectorcall)


cdef inline Launcher new_launcher(KernelBase kernel, object stream):
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.kernel, launcher.stream, launcher.vectorcall = kernel, stream, <Vectorcall>call_launcher
    return launcher


cdef inline object sized(KernelBase kernel, Sizing sizing, n, block, stream, shmem_size):
    cdef Launcher launcher = new_launcher(kernel, stream)
    try:
        from_count(&launcher.geometry, sizing, n, block, shmem_size)
    except Traced:
        return kernel._traced_launcher((SIZINGS[sizing], n, block, shmem_size), stream)
    return launcher


cdef class KernelBase(Templated):
    """The ways to launch a kernel. A subclass provides what the frameworks need."""

    cdef str key
    # The last launch, for the next to repeat. More follow it if launches have overlapped, in threads or in a producer.
    cdef Call idle_call

    def _choices_so_far(self):
        return []

    def _launch_traced(self, framework, launcher, args):
        raise Traced(framework)

    @property
    def _key(self):
        """Its name in a traced graph. dynamo reads a native attribute, where it would trace one of Python."""
        if self.key is None:
            self.key = self._make_key()
        return self.key

    def __getitem__(self, key):
        """``kernel[grid, block]``, with a stream and then ``shmem_size`` if wanted, gives a launcher."""
        if type(key) is not tuple or not 2 <= len(<tuple>key) <= 4:
            raise ArgumentError(
                "Write kernel[grid, block], kernel[grid, block, stream] or "
                "kernel[grid, block, stream, shmem_size].")
        cdef tuple items = <tuple>key
        cdef Launcher launcher = new_launcher(self, items[2] if len(items) > 2 else None)
        cdef Borrowed grid = PyTuple_GET_ITEM(items, 0), block = PyTuple_GET_ITEM(items, 1)
        shmem_size = items[3] if len(items) > 3 else 0
        try:
            from_brackets(&launcher.geometry, <object>grid, <object>block, shmem_size)
        except Traced:
            return self._traced_launcher((SIZINGS[GIVEN], items[0], items[1], shmem_size), launcher.stream)
        return launcher

    def _launcher(self, tuple configuration, stream, bint has_static_shapes=False):
        cdef Launcher launcher = new_launcher(self, stream)
        from_configuration(&launcher.geometry, configuration)
        launcher.geometry.has_static_shapes = has_static_shapes
        return launcher

    def forall(self, n, *, block=None, stream=None, shmem_size=0):
        """A launcher with at least `n` threads along x, or with a tuple along x, y and z.

        Each may be an integer, a name or an expression such as "m*n/2". The kernel must check its index.
        By default a block has up to 256 threads. `stream` is as for `launch`, and `shmem_size` is each
        block's dynamic shared memory, in bytes.
        """
        return sized(self, FORALL, n, block, stream, shmem_size)

    def grid_stride(self, n=None, *, block=None, stream=None, shmem_size=0):
        """A launcher with the best grid for a kernel that loops over `n` elements.

        `n` may be a name or an expression. By default it is the size of each call's largest array.
        The other parameters are as for `forall`.
        """
        return sized(self, GRID_STRIDE, n, block, stream, shmem_size)

    def pack(self, /, *args, **keywords):
        """Check `args`, and return the bytes of each parameter. Addresses are packed as they are."""
        return self._prepare(args, keywords)[1]

    def _prepare(self, tuple args, dict keywords):
        kernel, args = self._bind(args, keywords)
        cdef Call call = new_call(TO_PACK, NULL, None, False)
        cdef Function function = prepare(call, kernel, from_tuple(args))
        if call.handles is not None and (function.memory == HOST or gpu_available()):
            call.array_device = NO_DEVICE if function.memory == HOST else likely_device(call)
            pack_handles(call, function.memory)
        return function, call.parameter_bytes()
