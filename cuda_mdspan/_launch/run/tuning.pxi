"""A tuned launcher: it tells kinds of arguments apart, and goes on with the candidate that was kept for each.

The arguments are read once, for the kind and for the launch. All that is slow is in `_tuning/`.
"""

cdef extern from *:
    int leading_zeros "__builtin_clzll"(uint64_t) noexcept nogil


class Undecided(ArgumentError):
    """No candidate has been kept for a call. It never leaves `call_tuned`."""


cdef inline uint64_t power_of(uint64_t extent) noexcept:
    """Equal for the extents that round up to one power of two. Only 0 gives 0."""
    return 64 - leading_zeros(2 * extent - 1) if extent else 0


cdef inline bint is_in_c_order(const Array* array) noexcept:
    cdef int64_t expected = array.element.size
    return find_gap(array, array.rank, &expected, False) < 0


cdef int stride_rank(const Array* array, int axis) noexcept:
    """0 for a stride that leads nowhere, 1 between neighbours, and then by length. It has the stride's sign."""
    cdef int64_t stride = magnitude(array.strides[axis]), size = array.element.size
    cdef int rank = 1 + (stride > size)
    if array.shape[axis] <= 1 or stride == 0:
        return 0
    for other in range(array.rank):
        rank += array.shape[other] > 1 and size < magnitude(array.strides[other]) < stride
    return rank if array.strides[axis] > 0 else -rank


cdef str spell_extents(tuple shape):
    return str([<object>1 << power_of(extent) >> 1 for extent in shape])


cdef str spell_kind(const Argument* argument):
    """For a call that has been packed. It is the same in any process, and for arrays that are only described."""
    cdef const Array* array = &argument.array
    if argument.outcome == READ:
        text = f"{from_element(array.element)}{spell_extents(shape_tuple(array))}"
        if is_in_c_order(array) or count_elements(array, array.rank) == 0:
            return text
        return f"{text} with strides ranked {[stride_rank(array, axis) for axis in range(array.rank)]}"
    if argument.category == TEXTURE:
        return f"texture{spell_extents(shape_of(argument))}"
    if argument.leaf.takes_array:
        return "None" if argument.category == NONE else "address"
    return str(from_element(argument.leaf.element))


cdef inline uint64_t mix(uint64_t digest, uint64_t word) noexcept:
    digest = (digest ^ word) * 0x9E3779B97F4A7C15ULL
    return digest ^ digest >> 32


cdef inline uint64_t mix_array(uint64_t digest, const Array* array) noexcept:
    cdef uint64_t word
    cdef int axis
    memcpy(&word, &array.element, sizeof(word))
    digest = mix(digest, word)
    word = <uint64_t>array.device << 8 | array.rank
    for axis in range(array.rank):
        word = word * 67 + power_of(array.shape[axis])
    if not is_in_c_order(array):
        for axis in range(array.rank):
            digest = mix(digest, stride_rank(array, axis) + 2 * MAX_RANK)
    return mix(digest, word)


cdef uint64_t mix_other(uint64_t digest, const Argument* argument) except? 0:
    """For a result that has a shape or a dtype, and for a texture."""
    if argument.category == TEXTURE:
        for length in (<TextureBase>argument.value).extents:
            digest = mix(digest, power_of(length))
        return mix(digest, (<TextureBase>argument.value).lane.size << 8 | (<TextureBase>argument.value).lane.kind)
    for extent in (<Output>argument.value).shape or ():
        digest = mix(digest, power_of(max(natural(extent), 0)) + 1)
    return mix(digest, hash((<Output>argument.value).element))


cdef inline uint64_t digest_kind(Call call, Plan guide) except? 0:
    """Differs where `spell_kind` would, for a call that has only been read.

    Should two kinds ever share a digest, one gets the other's candidate, whose launch is checked like any other.
    """
    cdef const Argument* argument = call.arguments.data()
    cdef const Argument* last = argument + call.count
    cdef const Leaf* leaf
    cdef uint64_t digest = 1
    while argument != last:
        if argument.outcome == READ:
            digest = mix_array(digest, &argument.array)
        else:
            digest = mix(digest, <uintptr_t>Py_TYPE(<object>argument.value))
            if argument.category == TEXTURE or (argument.category == OUTPUT and (
                    (<Output>argument.value).shape is not None or (<Output>argument.value).element is not None)):
                digest = mix_other(digest, argument)
            elif guide.has_named_numbers and argument.position < guide.count:  # One may size a result.
                leaf = argument.leaf if argument.leaf != NULL else &guide.leaves[argument.position]
                if leaf.extent_symbol >= 0:
                    digest = mix(digest, power_of(max(natural(<object>argument.value), 0)))
        argument += 1
    return mix(digest, likely_device(call) + 1) if devices > 1 and not names_device(call) else digest


cdef bint names_device(Call call) noexcept:
    for index in range(call.count):
        if call.arguments[index].outcome == READ and call.arguments[index].array.device != NO_DEVICE:
            return True
    return False


cdef class TunerBase(KernelBase):
    """It stands in the kernel's place in a tuned launcher. The subclass provides `launch_slowly`."""

    cdef readonly tuple candidates
    cdef unordered_map[uint64_t, size_t] kept
    cdef uint64_t latest_digest
    cdef Launcher latest
    cdef Launcher repeated  # The candidate that `self.call` was last prepared for.
    cdef Plan guide  # That of the latest launch, which the next is likely to share.
    cdef bint is_bound_by_guide  # A template reads its arguments with no plan, but that would not open a struct.

    def __init__(self, tuple candidates not None):
        self.candidates, self.name = candidates, (<Launcher?>candidates[0]).kernel.name

    def _parameter_names(self):
        """Those of the first candidate. Keywords are bound by them, so no other may have one elsewhere."""
        cdef KernelBase kernel, first = (<Launcher>self.candidates[0]).kernel
        for number, candidate in enumerate(self.candidates):
            kernel = (<Launcher>candidate).kernel
            if kernel.positions is None:
                kernel.set_names(kernel._parameter_names())
            for name, at in kernel.positions.items():
                if first.positions.get(name, at) != at:
                    raise ArgumentError(
                        f"autotune(): candidate {number} has its parameter {name} in another place than candidate 0 "
                        "has, so keywords are ambiguous.")
        return first.names

    def _launch_traced(self, framework, launcher, args):
        raise Undecided()

    def _launcher(self, configuration, stream):
        cdef Launcher launcher = new_launcher(self, (<Launcher>self.candidates[0]).stream)
        from_brackets(&launcher.geometry, 1, 1, 0)
        launcher.vectorcall = <Vectorcall>call_tuned
        return launcher

    @cython.final
    cdef inline uint64_t read_kind(self, Call call) except? 0:
        cdef Plan guide = self.guide
        bind(call, guide if self.is_bound_by_guide else None)
        call.read(0, call.count)
        return digest_kind(call, guide)

    @cython.final
    cdef inline void follow(self, KernelBase kernel, Plan plan) noexcept:
        self.guide, self.is_bound_by_guide = plan, kernel._function is not None or plan.has_fields

    cdef Function choose(self, Call call):
        cdef uint64_t digest = self.read_kind(call)
        if digest != self.latest_digest or self.latest is None:
            found = self.kept.find(digest)
            if found == self.kept.end():
                raise Undecided()
            self.latest_digest, self.latest = digest, <Launcher>self.candidates[dereference(found).second]
        cdef KernelBase kernel = self.latest.kernel
        cdef Function function = kernel._function
        call.name, call.geometry = kernel.name, self.latest.geometry
        if call is self.call:
            self.repeated = self.latest
        if function is None and call.plan is None:
            call.template = kernel
            function = kernel.instantiate(call)
        elif function is not None and function.plan is call.plan:
            pack_read(call)
        elif function is None or function.plan.has_fields or (call.plan is not None and call.plan.has_fields):
            function = kernel.prepare(call, call.values)
        else:
            bind(call, function.plan)
            pack_read(call)
        if function.plan is not self.guide:
            self.follow(kernel, function.plan)
        return function

    cdef bint confirm(self, Call call) except -1:
        """A call that repeats the last is of its kind."""
        call.geometry = self.repeated.geometry
        return self.repeated.kernel._function is not None or self.repeated.kernel.confirm(call)

    @cython.final
    cdef object digest_of(self, tuple args):
        """None if they cannot be read."""
        cdef Call call = borrow_call()
        try:
            call.name, call.values, call.reader.wants_streams = self.name, from_tuple(args), True
            call.stream = read_stream((<Launcher>self.candidates[0]).stream)
            return self.read_kind(call)
        except (ArgumentError, LaunchError):
            return None
        finally:
            return_call(call)

    def keep(self, tuple args, size_t number, Function function not None):
        """Sends arguments like `args` straight to a candidate, which runs `function` for them."""
        self.follow((<Launcher>self.candidates[number]).kernel, function.plan)
        if (digest := self.digest_of(args)) is not None:
            self.kept[digest], self.latest = number, None

    def kept_for(self, tuple args):
        """The number of the candidate that `args` go straight to, or None."""
        digest = None if self.guide is None else self.digest_of(args)
        return self.kept[digest] if digest is not None and self.kept.count(digest) else None


cdef object call_tuned(Launcher self, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Values values = Values(args, PyVectorcall_NARGS(flagged_count))
    if keywords != NULL and <tuple>keywords:
        arranged = by_position(self.kernel, values, <tuple>keywords)
        values = from_tuple(arranged)
    failure = None
    if (<TunerBase>self.kernel).guide is not None:
        try:
            return dispatch(self.kernel, self.kernel, &self.geometry, self.stream, True, values)
        except LaunchError as error:
            failure = error
        except (ArgumentError, CompileError):  # Nothing was queued, and another candidate may do.
            pass
    return self.kernel.launch_slowly(to_tuple(values), failure)
