"""Where every launch starts: `launch`, `kernel[...]`, `forall` and `grid_stride` all come to `dispatch`."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.ref cimport PyObject

from cuda_mdspan._native.call cimport Call, Values, borrow_call, from_tuple, return_call, to_tuple
from cuda_mdspan._native.config cimport from_config
from cuda_mdspan._native.driver cimport NO_STREAM
from cuda_mdspan._native.fastcall cimport (
    PyObject_Vectorcall, PyVectorcall_NARGS, Vectorcall, allow_vectorcall, fast_function)
from cuda_mdspan._native.function cimport Function
from cuda_mdspan._native.geometry cimport (
    FORALL, GRID_STRIDE, Geometry, Sizing, from_brackets, from_count)
from cuda_mdspan._native.instances cimport Instances
from cuda_mdspan._native.streams cimport read_stream

from cuda_mdspan._model.errors import ArgumentError

cdef object adopt = None


def set_adopter(function):
    """Names the function that finds a KernelBase for a kernel that is not ours."""
    global adopt
    adopt = function


cdef class Recorder:
    """What can stand in a stream's place. `owner` keeps the kernel's code loaded."""

    cdef int record(self, KernelBase kernel, object owner, const Geometry* geometry, tuple args) except -1:
        raise TypeError("Recorder is abstract")


cdef inline int dispatch(
    KernelBase kernel, object owner, const Geometry* geometry, object stream, bint ordered, Values args
) except -1:
    if stream is not None and isinstance(stream, Recorder):
        return (<Recorder>stream).record(kernel, owner, geometry, to_tuple(args))
    cdef Call call = borrow_call()
    try:
        call.stream, call.stream_object, call.ordered = read_stream(stream), stream, ordered
        call.geometry = geometry[0]
        kernel.read_call(call, args, True).run(call)
    finally:
        return_call(call)
    return 0


cdef inline int launch_config(object stream, object config, object kernel, bint ordered, Values args) except -1:
    cdef Geometry geometry
    from_config(&geometry, config)
    return dispatch(<KernelBase>kernel if isinstance(kernel, KernelBase) else adopt(kernel), kernel, &geometry,
                    stream, ordered, args)


def launch_any(stream, config, kernel, *args, order_streams=True):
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
    launch_config(stream, config, kernel, order_streams, from_tuple(args))


cdef object launch_by_position(PyObject* unused, PyObject** args, Py_ssize_t count, PyObject* keywords):
    if keywords != NULL or count < 3:
        return PyObject_Vectorcall(launch_any, args, count, keywords)
    launch_config(<object>args[0], <object>args[1], <object>args[2], True, Values(args + 3, count - 3))


launch_any.__name__ = launch_any.__qualname__ = "launch"
launch = fast_function(
    "launch", f"launch(stream, config, kernel, *args, order_streams=True)\n--\n\n{launch_any.__doc__}".encode(),
    <void*>launch_by_position, __name__)


@cython.final
@cython.freelist(8)
cdef class Launcher:
    """A kernel with its configuration. Call it with the kernel's arguments, as often as you like."""

    cdef KernelBase kernel
    cdef Geometry geometry
    cdef object stream
    cdef Vectorcall vectorcall

    def __call__(self, *args):
        if self.kernel is None:
            raise ArgumentError("A launcher comes from kernel[grid, block], forall or grid_stride.")
        dispatch(self.kernel, self.kernel, &self.geometry, self.stream, True, from_tuple(args))


cdef object call_launcher(Launcher self, PyObject** args, size_t flagged_count, PyObject* keywords):
    if keywords != NULL and <tuple>keywords:
        raise ArgumentError(
            f"{self.kernel.name}() takes its arguments by position, not as {(<tuple>keywords)[0]}=...\n"
            "A stream and shared memory go in the brackets, or to forall or grid_stride.")
    dispatch(self.kernel, self.kernel, &self.geometry, self.stream, True,
             Values(args, PyVectorcall_NARGS(flagged_count)))


cdef Launcher sample = Launcher.__new__(Launcher)
allow_vectorcall(sample, &sample.vectorcall)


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

    def __init__(self, str name not None, code):
        self.name = name
        if isinstance(code, Instances):
            self.instances = code
        else:
            self._function = <Function?>code

    cdef Function read_call(self, Call call, Values args, bint launching):
        """Reads and packs `args`, and returns the function that they are for."""
        call.reader.wants_streams = launching
        if not launching:
            call.stream, call.ordered = NO_STREAM, False
        call.start(self.name, args, None if self._function is None else self._function.plan)
        call.read()
        return self.pack_call(call)

    cdef Function pack_call(self, Call call):
        cdef Function function = self._function
        if function is None:
            if self.instances is None:
                raise ArgumentError("A kernel comes from Module.get_kernel or Kernel.from_core.")
            function = self.instances.find(call)
        call.pack(function.plan)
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
        cdef Function function
        try:
            function = self.read_call(call, from_tuple(args), False)
            return function, tuple([
                PyBytes_FromStringAndSize(<char*>call.pointers[index], function.plan.parameters[index].size)
                for index in range(call.count)])
        finally:
            return_call(call)
