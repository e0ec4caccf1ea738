"""What a target must do. The defaults here suit one that runs on the host; `gpu/function.pxi` overrides them."""

cdef enum:
    # Enough for a grid-stride loop to meet other blocks, and to go round more than once.
    HOST_RESIDENT_BLOCKS = 8


cdef int refuse_stream(Call call) except -1:
    if call.stream_object is not None and not (type(call.stream_object) is int and call.stream_object == 0):
        raise ArgumentError(
            f"{call.name}() was compiled for the CPU target, which has no streams, "
            f"but it was given a {type_name(call.stream_object)}. Pass None."
        )
    return 0


cdef class Function:
    """One compiled kernel. A host target's subclass provides `max_threads`, `admit` and `execute`."""

    cdef readonly str name
    cdef readonly Plan plan
    cdef Memory memory  # What the target uses in place.

    def __init__(self, str name, signature):
        self.name, self.plan, self.memory = name, Plan(signature), HOST

    cdef int check_memory(self, Argument* argument, Use use) except -1:
        """Refuses an array whose memory this target cannot use."""
        if argument.array.memory != HOST:
            raise Refusal("device array")
        return 0

    cdef inline int check_call(self, Call call, Use use) except -1:
        """Checks what the leaves of a packed call must have in common, and finds their device."""
        cdef Argument* argument
        cdef int index = 0
        call.device, call.has_special_memory = NO_DEVICE, False
        try:
            for index in range(call.count):
                argument = &call.arguments[index]
                if argument.outcome != READ:
                    continue
                if argument.array.memory != self.memory or argument.leaf.needs_managed:
                    self.check_memory(argument, use)
                call.has_special_memory |= argument.array.stream == NO_STREAM
                if argument.array.device != call.device and argument.array.device != NO_DEVICE:
                    if call.device != NO_DEVICE:
                        raise Refusal("other device", argument.array.device, call.device)
                    call.device = argument.array.device
        except Refusal as refusal:
            call.refuse(index, refusal)
        return 0

    cdef int fit(self, Call call, int device) except -1:
        """Completes the call's geometry, or refuses it."""
        fit_block(&call.geometry, self.name, self.max_threads)
        if call.geometry.sizing != GIVEN:
            fit_grid(&call.geometry, self.name, HOST_RESIDENT_BLOCKS)
        self.admit(describe_geometry(&call.geometry))
        return 0

    cdef int run(self, Call call) except -1:
        refuse_stream(call)
        self.check_call(call, LAUNCHED)
        self.fit(call, NO_DEVICE)
        return execute(self, call)

    cdef int check_recordable(self, Call call) except -1:
        self.check_call(call, RECORDED)
        return self.fit(call, NO_DEVICE)

    cdef Replay new_replay(self, list launches, int device):
        return Replay(launches, device)

    def pack_variable(self, value, bint stores_address):
        """The bytes for a variable whose type is the one parameter, each array in them, and what keeps those."""
        cdef Call call = borrow_call()
        cdef tuple values = (value,)
        try:
            call.name, call.subject, call.values, call.ordered = self.name, self.name, from_tuple(values), True
            pack_call(call, self.plan)
            if stores_address:
                self.check_call(call, STORED)
            arrays = [
                (describe_array(&call.arguments[index].array), call.arguments[index].array.memory == HOST)
                for index in range(call.count) if call.arguments[index].outcome == READ]
            return call.parameter_bytes()[0], arrays, (value, call.reader.owners)
        finally:
            return_call(call)


cdef int execute(Function function, Call call) except -1:
    if not is_empty(&call.geometry):
        function.execute(describe_geometry(&call.geometry), <uintptr_t>call.pointers.data())
    return 0


cdef class Replay:
    """A graph's launches, ready to run again and again in order."""

    cdef list launches
    cdef int device

    def __init__(self, list launches, int device):
        self.launches, self.device = launches, device

    cdef int changed(self, int index) except -1:
        """Hears that the bytes of one launch have changed."""
        return 0

    cdef int retire(self, object objects) except -1:
        """Takes what only earlier replays may still need. On the host they are over."""
        return 0

    cdef int launch(self, Call call) except -1:
        """Replays once. `call` carries the stream, and the arrays to be ordered against."""
        cdef Launch launch
        refuse_stream(call)
        for launch in self.launches:
            execute(launch.function, launch.call)
        return 0
