"""`launch(stream, config, kernel, *args)`, as in cuda.core."""


cdef object launch_with_config(object adopter, PyObject** args, Py_ssize_t count, PyObject* keywords):
    cdef Geometry geometry
    if unlikely(count < 3 or keywords != NULL):
        return launch_in_any_form(adopter, args, count, keywords)
    cdef Borrowed stream = args[0], config = args[1], kernel = args[2]
    if unlikely(not isinstance(<object>kernel, KernelBase)):
        return launch_in_any_form(adopter, args, count, keywords)
    from_config(&geometry, <object>config)
    return dispatch(<KernelBase>kernel, <object>kernel, &geometry, <object>stream, True, Values(args + 3, count - 3))


cdef object launch_in_any_form(object adopter, PyObject** args, Py_ssize_t count, PyObject* keywords):
    """With keywords, or with a kernel of cuda.core."""
    cdef Geometry geometry
    cdef tuple given
    cdef dict named = None
    cdef Values values = Values(args, count)
    cdef bint ordered = True
    if count >= 3 and keywords != NULL:  # Then `stream`, `config` and `kernel` are the kernel's own names.
        named = {name: <object>args[count + index] for index, name in enumerate(<tuple>keywords)}
        ordered = named.pop("order_streams", True)
    elif count < 3:
        given, ordered, named = PyObject_Vectorcall(launch_parameters, args, count, keywords)
        values = from_tuple(given)
    from_config(&geometry, <object>values.items[1])
    stream, owner = <object>values.items[0], <object>values.items[2]
    cdef KernelBase kernel = <KernelBase>owner if isinstance(owner, KernelBase) else adopter.adopt(owner)
    values = Values(values.items + 3, values.count - 3)
    if named:
        kernel, arranged = kernel._bind(to_tuple(values), named)
        values = from_tuple(arranged)
    return dispatch(kernel, owner, &geometry, stream, ordered, values)


def launch(stream, config, kernel, *args, order_streams=True, **keywords):
    """Check the arguments against the kernel's parameters, and launch it.

    Parameters
    ----------
    stream : stream, Graph, GraphBuilder or None
        A stream of cuda.core, CuPy or torch, or any object with ``__cuda_stream__``. With None the
        kernel runs on the stream of the first array that has one, or else on the default stream.
    config : cuda.core.LaunchConfig
    kernel : Kernel or cuda.core.Kernel
    *args, **keywords
        One for each parameter, by position or by its C++ name. Device arrays are used in place, and may
        be dropped as soon as this returns. Host arrays are copied to the device, and back unless their
        parameter is const.
    order_streams : bool
        Whether the launch waits for its arrays' streams, and they for it.

    Returns
    -------
    The array for each `output` among the arguments: None, one array, or a tuple.

    Raises
    ------
    ArgumentError, LaunchError
        If an argument or the configuration is refused. Nothing has been queued.
    """
    return (stream, config, kernel, *args), order_streams, keywords


cdef object launch_parameters = launch


def make_launch(adopter):
    """The public `launch`. `adopter` is a module whose `adopt` gives a KernelBase for a kernel that is not ours."""
    line = "launch(stream, config, kernel, *args, order_streams=True, **keywords)"
    text = f"{line}\n--\n\n{launch_parameters.__doc__}".encode()
    return fast_function("launch", text, <void*>launch_with_config, adopter, "cuda_mdspan")
