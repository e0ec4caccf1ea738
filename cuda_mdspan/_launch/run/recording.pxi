"""A recorded launch, and the values that it keeps so that it can be packed again when an input changes."""

cdef uint64_t last_serial = 0


@cython.final
cdef class Fixed:
    """An array as it was read, with all that keeps its memory alive."""

    cdef object source
    cdef list owners
    cdef uint64_t serial
    cdef Category category
    cdef Array array


cdef object fix(object source, str subject):
    """What a graph keeps of a value."""
    global last_serial
    cdef Fixed fixed
    cdef tuple values = (source,)
    cdef Call call = borrow_call()  # It orders nothing, since each replay does.
    try:
        call.subject, call.values = subject, from_tuple(values)
        bind(call, None)
        call.read()
        if call.arguments[0].outcome != READ:
            return source
        last_serial += 1
        fixed = Fixed.__new__(Fixed)
        fixed.source, fixed.owners, fixed.serial = source, list(call.reader.owners), last_serial
        fixed.category, fixed.array = call.arguments[0].category, call.arguments[0].array
        if fixed.category == TORCH:
            fixed.owners.append(source.untyped_storage())  # A tensor can be given another.
        return fixed
    finally:
        return_call(call)


cdef int bind_recorded(Call call, Argument* argument, const Leaf* leaf, uint32_t offset, object value) except -1:
    if type(value) is Slot:
        value = (<Slot>value).value
    if type(value) is not Fixed:
        argument.value, argument.serial, argument.is_packed = <PyObject*>value, 0, False
        return 0
    cdef Fixed fixed = <Fixed>value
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
