"""A candidate's call while it is being tuned: checked as a launch is, and then run on copies of its arrays."""

cdef extern from "<sys/mman.h>" nogil:
    int MS_ASYNC
    int msync(void*, size_t, int)

cdef extern from "<unistd.h>" nogil:
    int getpagesize()


@cython.final
cdef class Trial:
    """Making one raises what the launch would before it queues anything. Results are only described."""

    cdef readonly Function function
    cdef readonly int device
    cdef readonly bint may_run  # Not in a capture, a Graph or a trace, where the arrays do not hold the data yet.
    cdef Function variant  # What `launch` runs, which may be the function itself.
    cdef Call call
    cdef tuple values

    @staticmethod
    def of_launch(Launcher launcher not None, tuple args):
        cdef Trial self = Trial.__new__(Trial)
        self.values, self.may_run = args, not isinstance(launcher.stream, GraphBase)
        self.call = call = new_call(TO_TRY, &launcher.geometry, launcher.stream if self.may_run else None, self.may_run)
        try:
            self.function = prepare(call, launcher.kernel, from_tuple(args))
        except ArgumentError:
            for index in range(call.count):
                if classify(<object>call.arguments[index].value).category == JAX and call.is_for_jax():
                    raise Traced("jax") from None
            raise
        self.device = call.launch_device
        if self.function.memory != HOST:
            call.wants_general_code = first_to_stage(call) >= 0  # as the launch itself will
            with on_device(self.device):
                plan_order(call, self.device)
                self.may_run = self.may_run and own_capture(call) == NOT_CAPTURING
        return self

    @staticmethod
    def of_trace(Trace trace not None):
        cdef Trial self = Trial.__new__(Trial)
        self.function, self.call, self.values, self.device = trace.function, trace.call, trace.values, NO_DEVICE
        if self.function.memory != HOST and gpu_available():
            self.device = current_device()
        if self.function.memory == HOST or gpu_available():
            self.function.fit(self.call, self.device)
        return self

    @property
    def stream(self):
        return self.call.stream

    @property
    def kind(self):
        return ", ".join([spell_kind(&self.call.arguments[index]) for index in range(self.call.count)])

    def label(self, int leaf):
        return self.call.label(range(self.call.count)[leaf])

    def arrays(self):
        """For each: its leaf, its Parameter, its description, the shape that the kernel sees, whether the target
        uses it in place, whether it is a result, and its fill. A number to fill with is given as bytes."""
        cdef const Argument* argument
        found = []
        for index in range(self.call.count):
            argument = &self.call.arguments[index]
            if argument.outcome == READ:
                fill = (<Output>argument.output).fill if argument.origin == FILLED_RESULT else None
                found.append((
                    index, <object>argument.leaf.source, describe_array(&argument.array),
                    shape_tuple(&argument.array)[:argument.rank], argument.array.memory == self.function.memory,
                    argument.origin != GIVEN_ARRAY, None if fill is None else pack_fill(argument.array.element, fill)))
        return found

    def others(self):
        """For each leaf that is no array and not all zeros: its index, its Parameter, and its bytes,
        which are None for a surface."""
        cdef const Argument* argument
        found = []
        for index in range(self.call.count):
            argument = &self.call.arguments[index]
            data = (self.call.data.data() + argument.offset)[:argument.leaf.size]
            if is_texture(argument.category):
                if is_surface(<object>argument.value):
                    found.append((index, <object>argument.leaf.source, None))
            elif argument.outcome != READ and any(data):
                found.append((index, <object>argument.leaf.source, data))
        return found

    def is_address(self, uintptr_t number):
        """A count may pass for one, which costs only the tuning. The heap may lie at any address."""
        if self.function.memory == HOST:
            return msync(<void*>(number - number % getpagesize()), 1, MS_ASYNC) == 0
        return is_known_to_driver(number)

    def detach(self):
        """Waits until the arrays hold what a launch would find. From then on their producers hear of nothing.

        The trial's device must be current, and all that it queues must be waited for before it is dropped.
        """
        cdef Call call = self.call
        cdef Argument* argument
        if self.function.memory != HOST:
            check(wait_for_producers(call), "Ordering a trial")
            wait_for_streams([call.stream])
            if first_to_stage(call) >= 0:  # Queued copies may still be filling pinned memory.
                wait_for_streams(libraries.current_streams(self.device))
        wait_for_pinned(call)
        for index in range(call.count):
            argument = &call.arguments[index]
            if argument.outcome == READ:
                argument.category, argument.array.producer = ABSTRACT, <PyObject*>None
                argument.array.stream, argument.array.is_freed_in_order = NO_STREAM, True
        call.stream_object = None

    def move(self, int leaf, uintptr_t address):
        """Gives the kernel a copy of an array, whose first element is at `address` in the target's memory."""
        cdef Argument* argument = &self.call.arguments[range(self.call.count)[leaf]]
        argument.array.address, argument.array.memory = address, self.function.memory
        argument.array.device, self.variant = self.device, None
        pack_array(argument.leaf, &argument.array, argument.rank, self.call.data.data() + argument.offset)

    def launch(self):
        if self.variant is None:
            self.variant = fit_variant(self.call, self.function, self.device)
        self.variant.run(self.call)
