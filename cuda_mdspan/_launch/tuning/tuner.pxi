"""A tuned launcher: it tells kinds of arguments apart, and goes on with the candidate that was kept for each.

The arguments are read once, for the kind and for the launch. All that is slow is in `_tuning/`.
"""

cdef extern from *:
    int leading_zeros "__builtin_clzll"(uint64_t) noexcept nogil


class Undecided(ArgumentError):
    """No candidate has been kept for a call. It never leaves `call_tuned`."""


cdef inline uint64_t power_of(uint64_t extent) noexcept:
    """Number the power of two that an extent rounds up to. Only 0 gives 0."""
    return 64 - leading_zeros(2 * extent - 1) if extent else 0


cdef inline bint is_in_c_order(const Array* array) noexcept:
    cdef int64_t expected = array.element.size
    return find_gap(array, array.rank, &expected, False) < 0


cdef int stride_rank(const Array* array, int axis) noexcept:
    """Rank a stride by length, with its sign. It is 0 if it leads nowhere, and 1 between neighbours."""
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
    """Spell the kind of a packed argument, alike in any process and for an array that is only described."""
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
        digest = mix(digest, hash(extent) if type(extent) is str else power_of(max(natural(extent), 0)) + 1)
    return mix(digest, hash((<Output>argument.value).element))


cdef inline uint64_t digest_kind(Call call, Plan guide) except? 0:
    """Hash the kinds of a call that has only been read. Digests differ where `spell_kind` would.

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
                if leaf.integer_symbol >= 0:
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
    cdef Plan guide  # That of the latest launch, which the next is likely to share.
    cdef bint is_bound_by_guide  # A template reads its arguments with no plan, but that would not open a struct.

    def __init__(self, tuple candidates not None):
        self.candidates, self.name = candidates, (<Launcher?>candidates[0]).kernel.name

    def _parameter_names(self):
        """Those of the first candidate. Keywords are bound by them, so no other may have one elsewhere."""
        cdef KernelBase first = (<Launcher>self.candidates[0]).kernel
        for number, candidate in enumerate(self.candidates):
            for name, at in (<Launcher>candidate).kernel.find_positions().items():
                if first.positions.get(name, at) != at:
                    raise ArgumentError(
                        f"autotune(): candidate {number} has its parameter {name} in another place than candidate 0 "
                        "has, so keywords are ambiguous.")
        return first.names

    def _choices_so_far(self):
        return self.choices()

    def _launcher(self, configuration, stream):
        cdef Launcher launcher = new_launcher(self, (<Launcher>self.candidates[0]).stream)
        from_brackets(&launcher.geometry, 1, 1, 0)
        launcher.vectorcall = <Vectorcall>call_tuned
        return launcher

    @cython.final
    cdef inline uint64_t read_kind(self, Call call) except? 0:
        cdef Plan guide = self.guide
        bind(call, guide if self.is_bound_by_guide else None)
        read_arguments(call, 0, call.count)
        return digest_kind(call, guide)

    @cython.final
    cdef inline void follow(self, KernelBase kernel, Plan plan) noexcept:
        self.guide, self.is_bound_by_guide = plan, kernel._function is not None or plan.has_fields

    cdef Function choose(self, Call call):
        found = self.kept.find(self.read_kind(call))
        if found == self.kept.end():
            raise Undecided()
        cdef Launcher candidate = self.candidates[dereference(found).second]
        cdef KernelBase kernel = candidate.kernel
        call.name, call.wanted_geometry = kernel.name, &candidate.geometry
        cdef bint is_read = kernel._function is not None or call.plan is None
        cdef Function function = kernel.choose_for_read(call) if is_read else kernel.choose(call)
        if function.plan is not self.guide:
            self.follow(kernel, function.plan)
        return function

    @cython.final
    cdef object digest_of(self, tuple args):
        """Return the digest of some arguments' kind, or None if they cannot be read."""
        cdef Call call
        try:
            call = new_call(TO_READ, NULL, (<Launcher>self.candidates[0]).stream, False)
            call.name, call.values = self.name, from_tuple(args)
            return self.read_kind(call)
        except (ArgumentError, LaunchError):
            return None

    def keep(self, tuple args, size_t number, Function function not None):
        """Sends arguments like `args` straight to a candidate, which runs `function` for them."""
        self.follow((<Launcher>self.candidates[number]).kernel, function.plan)
        if (digest := self.digest_of(args)) is not None:
            self.kept[digest], self.idle_call = number, None

    def kept_for(self, tuple args):
        """The number of the candidate that `args` go straight to, or None."""
        digest = None if self.guide is None else self.digest_of(args)
        return self.kept[digest] if digest is not None and self.kept.count(digest) else None


cdef object call_tuned(Launcher self, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Values values = Values(args, PyVectorcall_NARGS(flagged_count))
    cdef Borrowed tuner = <Borrowed>self.kernel
    if keywords != NULL and <tuple>keywords:
        chosen = self.kernel.choose_kernel(values, <tuple>keywords)
        arranged = self.kernel.arrange(values, <tuple>keywords, chosen)
        tuner, values = <Borrowed>chosen, from_tuple(arranged)
    failure = None
    if (<TunerBase>tuner).guide is not None:
        try:
            return dispatch(<KernelBase>tuner, <object>tuner, NULL, self.stream, True, values)
        except LaunchError as error:
            failure = error
        except (ArgumentError, CompileError):  # Nothing was queued, and another candidate may do.
            pass
    return (<object>tuner).launch_slowly(to_tuple(values), failure)
