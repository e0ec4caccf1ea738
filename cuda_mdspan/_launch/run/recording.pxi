"""A recorded launch, and the values that it keeps so that it can be packed again when an input changes."""

cdef uint64_t last_serial = 0

cdef enum:
    MOST_PARAMETER_BYTES = 32764


@cython.final
cdef class Fixed:
    """A value as it was when it was read, with all that keeps its memory alive."""

    cdef object source
    cdef object by_value  # What a parameter that is no array takes: a copy, if `source` can change.
    cdef list owners
    cdef uint64_t serial  # 0 if it is no array
    cdef bint is_written
    cdef Category category
    cdef Array array

    @property
    def info(self):
        return describe_array(&self.array)

    @property
    def is_on_host(self):
        return self.array.memory == HOST


cdef Fixed fix_argument(Call call, int index):
    global last_serial
    cdef const Argument* argument = &call.arguments[index]
    cdef Fixed fixed = Fixed.__new__(Fixed)
    fixed.source = fixed.by_value = <object>argument.value
    if argument.outcome == READ:
        last_serial += 1
        fixed.owners, fixed.serial = call.reader.owners + owners_of(argument), last_serial
        fixed.category, fixed.array = argument.category, argument.array
        fixed.is_written = argument.leaf != NULL and argument.leaf.writable
    return fixed


cdef object fix(object source, str subject, GraphBase graph):
    """What a graph keeps of a value. Where `graph` is given, its inputs become their slots."""
    cdef Category category = classify(source).category
    if category < NUMPY_SCALAR:
        return source
    if type(source) is Input:
        return (<Input>source).slot if graph is not None and (<Input>source).graph is graph else source
    cdef Fixed fixed
    cdef tuple values = (source,)
    cdef Call call = borrow_call()  # It orders nothing, since each replay does.
    try:
        call.subject, call.values = subject, from_tuple(values)
        bind(call, None)
        try:
            call.read()
        except ArgumentError:
            if not isinstance(source, CTYPES_DATA):  # One that is no array may still be a value.
                raise
        fixed = fix_argument(call, 0)
    finally:
        return_call(call)
    if isinstance(source, CTYPES_DATA):
        fixed.by_value = type(source).from_buffer_copy(source)
    elif category == NUMPY_SCALAR or (category == NUMPY and source.nbytes <= MOST_PARAMETER_BYTES):
        fixed.by_value = source.copy()
    elif category == SEQUENCE:
        fixed.by_value = tuple([fixed_number(item) for item in source])
    elif category == OTHER and not fixed.serial and (data := core_bytes(source)) is not None and len(data) > 8:
        fixed.by_value = numpy.void(data)
    return fixed


cdef object fixed_number(object item):
    return type(item).from_buffer_copy(item) if isinstance(item, CTYPES_DATA) else item


cdef int bind_recorded(Call call, Argument* argument, const Leaf* leaf, uint32_t offset, object value) except -1:
    if type(value) is Slot:
        value = (<Slot>value).value
    cdef Fixed fixed = <Fixed>value if type(value) is Fixed else None
    if fixed is None or not fixed.serial or (leaf != NULL and not leaf.takes_array):
        argument.value = <PyObject*>value if fixed is None else <PyObject*>fixed.by_value
        argument.serial, argument.is_packed = 0, False
        return 0
    argument.is_packed = argument.serial == fixed.serial and argument.offset == offset
    if not argument.is_packed:
        argument.value, argument.serial = <PyObject*>fixed.source, fixed.serial
        argument.category, argument.outcome, argument.array = fixed.category, READ, fixed.array
    return 0


cdef void forget_packed(Call call) noexcept:
    for index in range(call.arguments.size()):
        call.arguments[index].serial = 0


@cython.final
cdef class Slot:
    """The value of an input, and the launches that take it, by their place in the graph."""

    cdef object value
    cdef dict uses


@cython.final
cdef class Launch:
    cdef KernelBase kernel
    cdef object owner
    cdef Geometry geometry
    cdef tuple values
    cdef Function function
    cdef Call call

    cdef int prepare(self) except -1:
        """While a graph records, a new value may still change a template's instantiation."""
        self.call.geometry = self.geometry
        self.function = self.kernel.prepare(self.call, from_tuple(self.values))
        return self.function.check_recordable(self.call)

    cdef int update(self, int device) except -1:
        cdef Call call = self.call
        pack_call(call, self.function.plan)
        self.function.check_call(call, RECORDED)
        if call.device != NO_DEVICE and call.device != device:
            for index in range(call.count):
                if call.arguments[index].outcome == READ and call.arguments[index].array.device == call.device:
                    call.refuse(index, Refusal("other device", call.device, device))
        return 0


cdef class Replay:
    """A graph's launches, ready to run again and again in order. This one runs them on the host."""

    cdef list launches
    cdef int device
    cdef set functions
    cdef list written  # The tensors whose versions a replay raises, or None if that must be worked out.

    def __init__(self, list launches, int device):
        self.launches, self.device = launches, device
        self.functions = {(<Launch>launch).function for launch in launches}

    cdef int changed(self, int index) except -1:
        """Hears that the bytes of one launch have changed."""
        return 0

    cdef int retire(self, object objects) except -1:
        """Takes what only earlier replays may still need. On the host they are over."""
        return 0

    cdef int announce(self) except -1:
        """As `Function.announce`, in a time that does not grow with the number of launches."""
        cdef Launch launch
        for function in self.functions:
            (<Function>function).announce(None, max(self.device, 0))
        if self.written is None:
            tensors = {}
            for launch in self.launches:
                for index in range(launch.call.count if launch.function.track_writes else 0):
                    if may_write_tensor(&launch.call.arguments[index]):
                        tensor = tensor_behind(&launch.call.arguments[index].array)
                        tensors[id(tensor)] = tensor
            self.written = [tensor for tensor in tensors.values() if tensor is not None]
        for tensor in self.written:
            increment_version(tensor)
        return 0

    cdef int launch(self, Call call) except -1:
        """Replays once. `call` carries the stream, and the arrays to be ordered against."""
        refuse_stream(call)
        self.announce()
        for launch in self.launches:
            execute((<Launch>launch).function, (<Launch>launch).call)
        return 0
