"""Reads NumPy arrays, `__cuda_array_interface__`, `__array_interface__` and the buffer protocol."""

cdef extern from *:
    """
    // The start of PyArrayObject, which is part of NumPy's stable C ABI. Building so needs no NumPy.
    struct NumpyArray {
        PyObject_HEAD
        char *data;
        int rank;
        Py_ssize_t *shape, *strides;
        PyObject *base, *dtype;
        int flags;
    };
    """
    cdef struct NumpyArray:
        char* data
        int rank
        Py_ssize_t* shape
        Py_ssize_t* strides
        void* dtype
        int flags

cdef enum:
    WRITEABLE = 0x400

cdef object HIGHEST_ADDRESS = 2**64 - 1
cdef str CUDA_INTERFACE = "__cuda_array_interface__"
cdef str NUMPY_INTERFACE = "__array_interface__"


cdef int read_numpy(object value, Array* array) except -1:
    cdef NumpyArray* source = <NumpyArray*>value
    cdef int axis
    set_dtype(array, <object>source.dtype)
    set_rank(array, source.rank)
    for axis in range(array.rank):
        array.shape[axis], array.strides[axis] = source.shape[axis], source.strides[axis]
    array.address = <uintptr_t>source.data
    array.readonly = not source.flags & WRITEABLE
    array.memory, array.device, array.stream = HOST, NO_DEVICE, NO_STREAM
    return 0


cdef object malformed(str protocol, object interface, str key):
    return Refusal("malformed", protocol, repr(key), brief(interface[key]) if key in interface else "missing")


cdef object integer(object value, object lowest, object highest):
    """`value` as an int, or None if it is no integer in that range."""
    try:
        value = operator.index(value)
    except Exception:
        return None
    return value if lowest <= value <= highest else None


cdef int read_axes(str protocol, object interface, str key, int rank, int64_t lowest, int64_t* out) except -1:
    values = interface[key]
    if not isinstance(values, (tuple, list)) or len(values) != rank:
        raise malformed(protocol, interface, key)
    for axis in range(rank):
        number = integer(values[axis], lowest, INT64_MAX)
        if number is None:
            raise malformed(protocol, interface, key)
        out[axis] = number
    return 0


cdef object parse_dtype(str protocol, object interface):
    cdef str key = "typestr"
    typestr = interface.get(key)
    if not isinstance(typestr, (str, bytes)) or len(typestr) < 2:
        raise malformed(protocol, interface, key)
    try:
        if isinstance(typestr, bytes):
            typestr = typestr.decode("ascii")
        if typestr[0] not in "<>|=" or not typestr[1].isalpha():
            raise ValueError(typestr)
        # ml_dtypes writes this for one of its 8-bit floats. NumPy has none, and it does not say which.
        dtype = numpy.dtype("V1" if typestr[1:] == "f1" else typestr)
        if dtype.kind == "V" and interface.get("descr") is not None:
            key = "descr"
            fields = descr_to_dtype(interface[key])
            if fields.itemsize != dtype.itemsize:
                raise ValueError(fields)
            return fields if fields.names else dtype
    except Exception:
        raise malformed(protocol, interface, key) from None
    return dtype


cdef int read_layout(str protocol, object interface, Array* array) except -1:
    """Reads the keys that both interfaces share, but for `data`."""
    if not isinstance(interface, Mapping):
        raise Refusal("malformed", protocol, "it", f"{brief(interface)}, not a dict")
    version = integer(interface.get("version", 0), 0, INT64_MAX)
    if version is None:
        raise malformed(protocol, interface, "version")
    # NumPy asks its consumers to accept later versions. A later CUDA interface could change who waits.
    if version > 3 and protocol is CUDA_INTERFACE:
        raise Refusal("version", protocol, brief(version))
    if interface.get("mask") is not None:
        raise Refusal("masked")
    set_dtype(array, parse_dtype(protocol, interface))
    if not isinstance(interface.get("shape"), (tuple, list)):
        raise malformed(protocol, interface, "shape")
    set_rank(array, len(interface["shape"]))
    read_axes(protocol, interface, "shape", array.rank, 0, array.shape)
    array.device, array.stream = NO_DEVICE, NO_STREAM
    if interface.get("strides") is None:
        return set_c_strides(array)
    return read_axes(protocol, interface, "strides", array.rank, -INT64_MAX, array.strides)


cdef int read_data(str protocol, object interface, Array* array) except -1:
    data = interface.get("data")
    if not isinstance(data, (tuple, list)) or len(data) != 2 or not isinstance(data[1], (int, numpy.bool_)):
        raise malformed(protocol, interface, "data")
    # Before version 2, an empty array could give None for its address.
    address = 0 if data[0] is None else integer(data[0], 0, HIGHEST_ADDRESS)
    if address is None:
        raise malformed(protocol, interface, "data")
    array.address, array.readonly = address, bool(data[1])
    return 0


cdef int read_cuda_interface(object interface, Array* array) except -1:
    read_layout(CUDA_INTERFACE, interface, array)
    read_data(CUDA_INTERFACE, interface, array)
    array.memory = UNLOCATED
    if interface.get("stream") is not None:
        stream = integer(interface["stream"], 1, HIGHEST_ADDRESS)
        if stream is None:
            raise malformed(CUDA_INTERFACE, interface, "stream")
        array.stream = stream
    return 0


cdef object read_host_interface(object value, object interface, Array* array):
    """Returns what must stay alive beside `value`."""
    cdef Array memory
    cdef int64_t distance
    read_layout(NUMPY_INTERFACE, interface, array)
    array.memory = HOST
    data = interface.get("data")
    if isinstance(data, (tuple, list)):
        read_data(NUMPY_INTERFACE, interface, array)
        return interface
    try:
        owner = numpy.frombuffer(value if data is None else data, numpy.uint8)
    except (TypeError, ValueError, BufferError):
        raise malformed(NUMPY_INTERFACE, interface, "data") from None
    read_numpy(owner, &memory)
    offset = 0 if interface.get("offset") is None else integer(interface["offset"], 0, memory.shape[0])
    if offset is None:
        raise malformed(NUMPY_INTERFACE, interface, "offset")
    if count_elements(array, array.rank) != 0:
        distance = byte_distance(array, array.rank)
        lowest = offset - bytes_below(array)
        if distance < 0 or lowest < 0 or lowest + distance + array.element.size > memory.shape[0]:
            raise Refusal("malformed", NUMPY_INTERFACE, "its buffer", "too small for its shape and strides")
    array.address, array.readonly = memory.address + <uintptr_t>offset, memory.readonly
    return owner


cdef object read_buffer(object value, Array* array):
    """Returns the owner of the export. NumPy interprets the buffer's format string."""
    try:
        owner = numpy.asarray(memoryview(value))
    except Exception as error:
        raise failed_export(error) from error
    read_numpy(owner, array)
    return owner
