"""Where every launch starts: `launch`, `kernel[...]`, `forall` and `grid_stride` all come to `dispatch`."""


cdef inline int dispatch(
    KernelBase kernel, object owner, const Geometry* geometry, object stream, bint ordered, Values args
) except -1:
    """`owner` keeps the kernel's code loaded."""
    if stream is not None and isinstance(stream, GraphBase):
        return (<GraphBase>stream).record(kernel, owner, geometry, to_tuple(args))
    cdef Call call = borrow_call()
    try:
        call.stream, call.stream_object, call.ordered = read_stream(stream), stream, ordered
        call.geometry, call.reader.wants_streams = geometry[0], True
        kernel.prepare(call, args).run(call)
    finally:
        return_call(call)
    return 0


cdef object launch_with_config(object adopter, PyObject** args, Py_ssize_t count, PyObject* keywords):
    cdef Geometry geometry
    cdef tuple given
    cdef Values values = Values(args, count)
    cdef bint ordered = True
    if keywords != NULL or count < 3:
        given, ordered = PyObject_Vectorcall(launch_parameters, args, count, keywords)
        values = from_tuple(given)
    from_config(&geometry, <object>values.items[1])
    kernel = <object>values.items[2]
    dispatch(<KernelBase>kernel if isinstance(kernel, KernelBase) else adopter.adopt(kernel), kernel, &geometry,
             <object>values.items[0], ordered, Values(values.items + 3, values.count - 3))


def launch(stream, config, kernel, *args, order_streams=True):
    """Check the arguments against the kernel's parameters, and launch it.

    Parameters
    ----------
    stream : stream, Graph, GraphBuilder or None
        A stream of cuda.core, CuPy or torch, or any object with ``__cuda_stream__``. With None the
        kernel runs on the stream of the first array that has one, or else on the default stream.
    config : cuda.core.LaunchConfig
    kernel : Kernel or cuda.core.Kernel
    *args
        One for each parameter. Device arrays are used in place, and may be dropped as soon as this
        returns. Host arrays are copied to the device, and back unless their parameter is const.
    order_streams : bool
        Whether the launch waits for its arrays' streams, and they for it.

    Raises
    ------
    ArgumentError, LaunchError
        If an argument or the configuration is refused. Nothing has been queued.
    """
    return (stream, config, kernel, *args), order_streams


cdef object launch_parameters = launch


def make_launch(adopter):
    """The public `launch`. `adopter` is a module whose `adopt` gives a KernelBase for a kernel that is not ours."""
    text = f"launch(stream, config, kernel, *args, order_streams=True)\n--\n\n{launch_parameters.__doc__}".encode()
    return fast_function("launch", text, <void*>launch_with_config, adopter, "cuda_mdspan")


@cython.final
@cython.freelist(8)
cdef class Launcher:
    """A kernel with its configuration. Call it with the kernel's arguments, as often as you like."""

    cdef KernelBase kernel
    cdef Geometry geometry
    cdef object stream
    cdef Vectorcall vectorcall

    def __call__(self, *args, **keywords):
        if self.kernel is None:
            raise ArgumentError("A launcher comes from kernel[grid, block], forall or grid_stride.")
        return PyVectorcall_Call(self, args, keywords)


cdef object call_launcher(Launcher self, PyObject** args, size_t flagged_count, PyObject* keywords):
    if keywords != NULL and <tuple>keywords:
        raise ArgumentError(
            f"{self.kernel.name}() takes its arguments by position, not as {(<tuple>keywords)[0]}=...\n"
            "A stream and shared memory go in the brackets, or to forall or grid_stride.")
    dispatch(self.kernel, self.kernel, &self.geometry, self.stream, True,
             Values(args, PyVectorcall_NARGS(flagged_count)))


cdef Launcher sample_launcher = Launcher.__new__(Launcher)
allow_vectorcall(sample_launcher, &sample_launcher.vectorcall)


cdef inline Launcher new_launcher(KernelBase kernel, object stream):
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.kernel, launcher.stream, launcher.vectorcall = kernel, stream, <Vectorcall>call_launcher
    return launcher


cdef inline Launcher sized(KernelBase kernel, Sizing sizing, n, block, stream, shmem_size):
    cdef Launcher launcher = new_launcher(kernel, stream)
    from_count(&launcher.geometry, sizing, n, block, shmem_size)
    return launcher


cdef class KernelBase:
    """One Function, or the Instances of a template, behind the ways to launch it."""

    cdef readonly str name
    cdef readonly Function _function  # None for a template
    cdef Instances instances

    def __init__(self, str name not None, code):
        self.name = name
        if isinstance(code, Instances):
            self.instances = code
        else:
            self._function = <Function?>code

    cdef inline Function prepare(self, Call call, Values args):
        """Packs `args`, and returns the function that they are for."""
        call.name, call.values = self.name, args
        if self._function is not None:
            pack_call(call, self._function.plan)
            return self._function
        if self.instances is None:
            raise ArgumentError("A kernel comes from Module.get_kernel or Kernel.from_core.")
        bind(call, None)
        call.read()
        cdef Function function = self.instances.find(call)
        bind(call, function.plan)
        call.pack()
        return function

    def __getitem__(self, key):
        """``kernel[grid, block]``, with a stream and then ``shmem_size`` if wanted, gives a launcher."""
        if type(key) is not tuple or not 2 <= len(<tuple>key) <= 4:
            raise ArgumentError(
                "Write kernel[grid, block], kernel[grid, block, stream] or "
                "kernel[grid, block, stream, shmem_size].")
        cdef tuple items = <tuple>key
        cdef Launcher launcher = new_launcher(self, items[2] if len(items) > 2 else None)
        from_brackets(&launcher.geometry, items[0], items[1], items[3] if len(items) > 3 else 0)
        return launcher

    def forall(self, n, *, block=None, stream=None, shmem_size=0):
        """A launcher with at least `n` threads along x. The kernel must check its index against `n`."""
        return sized(self, FORALL, n, block, stream, shmem_size)

    def grid_stride(self, n, *, block=None, stream=None, shmem_size=0):
        """A launcher with the best grid for a kernel that loops over `n` elements."""
        return sized(self, GRID_STRIDE, n, block, stream, shmem_size)

    def pack(self, *args):
        """Check `args`, and return the bytes of each parameter. Addresses are packed as they are."""
        return self._prepare(args)[1]

    def _prepare(self, tuple args):
        cdef Call call = borrow_call()
        try:
            return self.prepare(call, from_tuple(args)), call.parameter_bytes()
        finally:
            return_call(call)
