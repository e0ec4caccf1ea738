"""One call on its way: its arguments as they were bound and read, and then as bytes."""

# The arguments as Python passed them. They are borrowed from the caller.
cdef struct Values:
    PyObject** items
    Py_ssize_t count

cdef enum Origin:
    GIVEN_ARRAY
    RESULT
    FILLED_RESULT

# The value of one leaf.
cdef struct Argument:
    PyObject* value
    const Leaf* leaf  # NULL while a template's instantiation is not known
    uint32_t offset  # among the bytes of the call
    int position  # of its parameter
    Category category
    Outcome outcome  # READ if `array` describes it
    Origin origin
    PyObject* output  # What a result was allocated for.
    int rank  # of the array as the kernel sees it
    Array array

cdef enum:
    NO_ARGUMENT = -1

# A name's value in one call, and the argument that gave it, unless a template's did. For `...` it is the number of
# axes. For an expression it is what an array has there, which is yet to be checked.
cdef struct Extent:
    int symbol
    int argument
    int64_t value
    int axis

# The memory that an mdspan lies in. `below` leads from its address to `start`, also once the array has moved.
cdef struct Footprint:
    const Argument* argument
    uintptr_t start, below, size

# What a variant may know of an address, an extent or a stride. It has no padding, since it is compared as bytes.
cdef struct Known:
    int64_t value  # if `is_exact`. For an address it is the offset of its mdspan.
    Field field
    uint32_t argument
    uint16_t is_exact
    uint16_t is_narrow  # For an address: every offset of its mdspan fits an int.
    uint16_t multiple  # An integer is a positive int and a multiple of this, unless it is 0. An address is aligned.
    int16_t inner_axis  # This stride is that axis's stride times its extent, unless it is -1.

# What a call is for. That decides how far `prepare` goes, and what memory an array may be in.
cdef enum Purpose:
    TO_LAUNCH
    TO_RECORD  # in a Graph
    TO_TRY  # as a candidate of `autotune`. Its results are only described.
    TO_TRACE  # for a framework. Its arrays are only described, and its device is not known.
    TO_SPECIALIZE  # as an example, whose arrays may be anywhere
    TO_STORE  # in a variable
    TO_PACK  # with the addresses as they are
    TO_READ  # with no kernel, for a use that is ordered against the arrays' streams
    TO_FIX  # with no kernel, for a Graph to keep


cdef Values from_tuple(tuple values) noexcept:
    return Values(PySequence_Fast_ITEMS(values), len(values))


cdef tuple to_tuple(Values values):
    return tuple([<object>values.items[index] for index in range(values.count)])


@cython.final
cdef class Call:
    """It can be used again and again, so that a launch allocates nothing, but by one thread at a time."""

    # What the caller gave.
    cdef Purpose purpose
    cdef str name
    cdef str subject  # What to call a refused value, if not an argument of `name`.
    cdef object template  # A kernel that knows the parameters' names while there is no plan.
    cdef Values values
    cdef object stream_object
    cdef Stream stream
    cdef bint is_ordered  # against the streams of its arrays
    cdef const Geometry* wanted_geometry
    cdef bint awaits_inputs  # Whether two inputs may overlap for now, since the other may be about to be replaced too.
    # What the stages made of it.
    cdef object function
    cdef Plan plan
    cdef int count  # of `arguments`, which may have room for more
    cdef vector[Argument] arguments
    cdef list parts  # It keeps the values that the caller's own references do not.
    cdef bint has_pending  # Whether any argument is a result, or was left out.
    cdef vector[Extent] extents
    cdef vector[Footprint] footprints
    cdef Reader reader
    cdef vector[char] data
    cdef vector[void*] pointers  # to each parameter
    cdef int array_device, launch_device  # Either may be NO_DEVICE.
    cdef bint needs_keeping  # Whether an array or a texture may need a copy, or to be kept alive.
    cdef bint may_have_tensors
    cdef list handles  # A TextureHandle for each texture. None if there are none.
    cdef Geometry geometry
    # For `rebind`.
    cdef bint is_repeatable  # A stage clears this if it depends on more than the arrays' descriptors, or changes them.
    cdef bint has_new_leaves  # Whether `bind` found other leaves than last time, as for an optional that is now None.
    cdef string traits  # By these a template's instantiation was chosen. Otherwise it is empty.
    cdef dict positions  # The kernel's table of keywords, against which that choice was checked.
    # The function or its variant, for these arrays on `launch_device` with `last_wanted`. None until that is known.
    cdef object code
    cdef Geometry last_wanted
    cdef bint wants_general_code
    cdef vector[Known] known
    cdef string class_key
    # For the launch itself.
    cdef vector[Stream] other_streams
    cdef Handle event
    cdef int event_device
    cdef Capture capture  # of the stream
    cdef Call next_idle

    def __cinit__(self):
        self.reader, self.parts = Reader.__new__(Reader), []

    def __dealloc__(self):
        if self.event:
            cu.cuEventDestroy(self.event)

    cdef inline int start(self, Purpose purpose, const Geometry* geometry, object stream, bint is_ordered) except -1:
        """Say what the call is for. Only a tuner, which brings its own geometry, launches with a NULL one."""
        self.purpose, self.is_ordered, self.stream = purpose, is_ordered, read_stream(stream)
        self.reader.wants_streams = purpose in (TO_LAUNCH, TO_TRY, TO_READ)
        if stream is not None:
            self.stream_object = stream
        if geometry != NULL:
            self.wanted_geometry = geometry
        return 0

    cdef inline int finish(self) except -1:
        """Drop all that the call keeps of the caller's."""
        if self.stream_object is not None:
            self.stream_object = None
        if unlikely(self.template is not None or self.handles is not None):
            self.template = self.handles = None
        if self.event:
            idle_events[self.event_device].push_back(self.event)
            self.event = 0
        if len(self.parts):
            empty_list(self.parts)
        return self.reader.reset()

    cdef inline bint allocates(self) noexcept:
        """Whether results come from the library that their `output` chooses. Otherwise they are only described."""
        return self.purpose in (TO_LAUNCH, TO_RECORD, TO_TRACE)

    cdef str path(self, int index):
        """Spell the way from an argument's parameter to its leaf, such as ".mass" or "[2]"."""
        cdef const Argument* argument = &self.arguments[index]
        if argument.leaf == NULL:
            return ""
        offset = argument.offset - self.plan.leaves[argument.position].offset
        return _argument_errors.path_to(self.plan.signature[argument.position], <object>argument.leaf.source, offset)

    cdef str label(self, int index):
        """Name an argument for a message, as in "argument 2 (job.mass)"."""
        cdef int position = self.arguments[index].position
        if self.plan is not None:
            name = self.plan.signature.with_names()[position].name
        else:
            names = () if self.template is None else self.template._parameter_names()
            name = names[position] if position < len(names) else None
        name = (name or "") + self.path(index)
        return f"argument {position + 1}" + (f" ({name})" if name else "")

    cdef int refuse(self, int index, object refusal) except -1:
        """Raise the ArgumentError for an argument that failed a rule."""
        cdef const Argument* argument = &self.arguments[index]
        value = <object>argument.value
        if self.allocates() and classify(value).category == JAX and not value.is_deleted() and self.is_for_jax():
            raise Traced("jax") from None
        error = _argument_errors.explain(
            f"{self.name}(): {self.label(index)}" if self.subject is None else self.subject + self.path(index),
            None if argument.leaf == NULL else <object>argument.leaf.source,
            value.source if isinstance(value, Described) else value,
            describe_array(&argument.array) if argument.outcome == READ else None,
            Refusal("foreign input") if isinstance(value, InputBase) else refusal)
        raise error from refusal.__cause__

    cdef bint is_for_jax(self) except -1:
        """Whether JAX is to run the call. It can use arrays that a launch cannot: sharded, or in another order."""
        cdef list found = [classify(<object>each.value).category for each in self.arguments.data()[:self.count]]
        return JAX_TRACER in found or (OUTPUT in found and [each for each in found if may_be_array(each)][0] == JAX)

    cdef tuple parameter_bytes(self):
        return tuple([(<char*>self.pointers[at])[:self.plan.leaves[at].size] for at in range(self.plan.count)])


cdef Call new_call(Purpose purpose, const Geometry* geometry, object stream, bint is_ordered):
    cdef Call call = Call.__new__(Call)
    call.start(purpose, geometry, stream, is_ordered)
    return call


cdef inline Category category_of(const Argument* argument) noexcept:
    """Return the category of what the user passed, also where a graph has fixed it."""
    return (<Fixed>argument.value).category if argument.category == FIXED else argument.category


cdef list owners_of(const Argument* argument):
    """List what keeps an array's memory, beside the reader's exports. A tensor can be given another storage."""
    tensor = tensor_behind(&argument.array)
    return [<object>argument.value] + ([] if tensor is None else [tensor.untyped_storage()])


cdef Fixed fix_argument(Call call, int index):
    cdef const Argument* argument = &call.arguments[index]
    cdef Fixed fixed = Fixed.__new__(Fixed)
    fixed.source = fixed.by_value = <object>argument.value
    if argument.outcome == READ:
        fixed.owners, fixed.is_array = call.reader.owners + owners_of(argument), True
        fixed.category, fixed.array = argument.category, argument.array
        fixed.is_written = argument.leaf != NULL and argument.leaf.writable
        if argument.origin != GIVEN_ARRAY:
            fixed.rule = (<Output>argument.output).shape if (<Output>argument.output).has_names else ()
            fixed.integer_symbols = [
                each.symbol for each in call.extents
                if each.argument != NO_ARGUMENT and call.arguments[each.argument].leaf.integer_symbol == each.symbol]
    return fixed
