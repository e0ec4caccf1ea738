"""A recorded launch, which is packed again when an input changes."""

cdef enum:
    MOST_CHANGES_OF_CODE = 4  # Each makes a new CUDA graph, so after these a launch keeps to the general code.

# A block begins with a launch that tests its flag, and a loop's body ends with another.
cdef enum Role:
    KERNEL
    IF_TEST
    WHILE_TEST
    REPEAT_TEST

# The parameters of such a test, as in detail/flag.cuh.
cdef enum:
    FLAG_POSITION
    SIZE_POSITION
    HANDLE_POSITION


cdef const Array* read_flag(str name, object flag) except NULL:
    """Find the array in what a graph keeps of a flag, or refuse it."""
    value = (<Slot>flag).value if type(flag) is Slot else flag
    cdef const Array* array = &(<Fixed>value).array if type(value) is Fixed and (<Fixed>value).is_array else NULL
    if isinstance(value, InputBase):
        raise ArgumentError(f"{name}(): the flag is an input of another Graph.")
    if (array == NULL or count_elements(array, array.rank) != 1 or array.element.lanes
            or array.element.kind not in (KIND_BOOL, KIND_INT, KIND_UINT) or array.element.size > sizeof(int64_t)):
        came = describe(held_by(value), None if array == NULL else describe_array(array))
        raise ArgumentError(
            f"{name}(): the flag must be an array of one bool or integer, for kernels to write, but not this {came}.")
    return array


cdef size_t result_bytes(Output output) noexcept:
    return count_elements(&output.result.array, output.result.array.rank) * output.result.array.element.size


@cython.final
cdef class Launch:
    cdef int index  # in its graph
    cdef Code code
    cdef object owner  # It keeps the code loaded.
    cdef Geometry wanted, fitted
    cdef tuple values
    cdef Function function, replayed  # The code that suits its values, and that which the replay last heard of.
    cdef int changes_of_code
    cdef Call call
    cdef list outputs  # Those that each replay must fill first.
    cdef set unfilled  # The offsets of the other results.
    cdef bint has_several_inputs  # that hold arrays
    cdef bint is_flat  # Whether no input lies within another value.
    cdef Role role
    cdef list body  # The launches directly within the block that this one begins, or None.
    # In a parallel graph: the indices of the launches beside it that it waits for, and its longest chain of those.
    cdef list waits
    cdef int depth
    cdef str why_alone

    def __cinit__(self):
        self.call, self.outputs, self.unfilled = new_call(TO_RECORD, &self.wanted, None, False), [], set()

    cdef int pack(self) except -1:
        self.call.finish()
        if unlikely(self.role != KERNEL):
            flag = self.values[FLAG_POSITION]
            self.values = flag, read_flag(self.code.name, flag).element.size, 0
        self.function = prepare(self.call, self.code, from_tuple(self.values))
        self.is_flat = not self.function.plan.has_fields
        for value in self.values:
            self.is_flat &= classify(value).category not in (SEQUENCE, DICT)
        return 0

    cdef int keep_results(self, Fixer fixer) except -1:
        """Fix each result in its `output`, where later preparations find it, with what a replay starts it from."""
        cdef Output output
        cdef Allocator allocator
        for index in range(self.call.count):
            argument = &self.call.arguments[index]
            if argument.origin == GIVEN_ARRAY:
                continue
            output, self.call.is_repeatable = <Output>argument.output, False
            output.result = fix_argument(self.call, index)
            if output.fill is not None:
                allocator = find_allocator(self.call, argument.leaf, output, first_given(self.call))
                shape = shape_tuple(&argument.array)[:argument.array.rank - bool(allocator.lanes)]
                # A fill from the result's own library is read anew each time. Any other is converted once.
                is_own = isinstance(output.fill, type(output.result.source))
                output.start = fixer.fix(output.fill if is_own else allocate(allocator, shape, output.fill), None, [])
                self.check_start(index, &output.start.array)
                self.outputs.append(output)
            else:
                self.unfilled.add(argument.offset)
            argument.value, argument.category = <PyObject*>output.result, FIXED
        return 0

    cdef int check_start(self, int index, const Array* start) except -1:
        cdef const Array* result = &self.call.arguments[index].array
        for axis in range(result.rank):
            if result.shape[axis] > 1 and start.strides[axis] != result.strides[axis]:
                self.call.arguments[index].value = self.call.arguments[index].output
                self.call.refuse(
                    index, Refusal("fill", "has other strides than the result", "In a Graph, give a contiguous one."))
        return 0

    cdef int settle(self, int device) except -1:
        """End the recording. From now on a new value changes neither the instantiation nor the grid."""
        self.function = self.replayed = self.call.code = fit_call(self.call, device)
        self.wanted, self.fitted = self.call.wanted_geometry[0], self.call.geometry
        self.call.wanted_geometry, self.code = &self.wanted, Code(self.call.name, self.call.function)
        return 0

    cdef int update(self, Slot slot, int device) except -1:
        """Take a slot's new value once the launch has been settled on a device."""
        cdef Call call = self.call
        if call.is_repeatable and self.is_flat and rebind(call, from_tuple(self.values), <Borrowed>slot):
            if call.code is not None or (self.function is call.function and keeps_general_code(call, self.function)):
                return 0
        call.wants_general_code = self.changes_of_code >= MOST_CHANGES_OF_CODE
        cdef bint entered = devices > 1 and enter_if_present(device)
        try:
            self.pack()
        finally:
            leave_device(entered)
        for index in range(call.count if call.array_device not in (NO_DEVICE, device) else 0):
            if call.arguments[index].outcome == READ and call.arguments[index].array.device == call.array_device:
                call.refuse(index, Refusal("other device", call.array_device, device))
        if call.geometry.sizing == GRID_STRIDE:
            self.fitted.grid[0] = call.geometry.grid[0]  # It changes only with the code, which rebuilds the graph.
        if memcmp(&call.geometry, &self.fitted, sizeof(Geometry)):
            raise ArgumentError(f"{call.name}(): with this value its grid would change, and a Graph's cannot.")
        return 0

    cdef bint is_flag_set(self) except -1:
        """Test a flag that is in the host's memory."""
        cdef const Array* flag = &self.call.arguments[FLAG_POSITION].array
        wait_for_pinned(self.call)
        return any((<char*>flag.address)[:flag.element.size])

    cdef list open_handles(self):
        """Return the handles of its textures, unless one has been closed."""
        for index in range(self.call.count):
            try:
                check_open(&self.call.arguments[index])
            except Refusal as refusal:
                self.call.refuse(index, refusal)
        return self.call.handles or []
