"""What a target must do. The defaults here suit one that runs on the host; `gpu.pxi` overrides them."""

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


cdef list list_passed(Call call, set unfilled=None):
    """Describe a call's arrays as `_Passed` in _targets/cpu/sanitizer/launches.py does.

    A graph passes its results as it does any array, and so gives the offsets of those that are `unfilled`.
    """
    return [(each.position, each.offset - call.plan.leaves[each.position].offset, <object>each.leaf.source,
             describe_array(&each.array), each.origin == RESULT or each.offset in (unfilled or ()))
            for each in call.arguments.data()[:call.count] if each.outcome == READ]


cdef class Function:
    """One compiled kernel. A host target's subclass provides `max_threads`, `admit` and `execute`."""

    cdef readonly str name
    cdef readonly Plan plan
    cdef Memory memory  # What the target uses in place.
    cdef public bint track_writes
    cdef public bint is_sanitized  # Then its subclass provides `execute_sanitized`.
    cdef public object loops  # Whether the kernel loops over its grid. None until a launch has had to know.
    cdef public dict stored  # The arrays whose addresses the module's variables hold, as `Fixed`, by variable.
    # Shared by a module's functions. Once JAX may run them on memory that it does not see, this holds what waits
    # for JAX, which cannot be made to wait for us. So from then on a launch also waits for its own kernel.
    cdef public list waits
    cdef public uint64_t launched_on  # A bit for each device.
    cdef public int level  # A `Level`: what its variants are told.
    cdef public int least_elements, least_bytes, thread_bytes  # A variant's `Outline.shares`.
    cdef public object find_variant  # `Variants.find` of `_catalog/variants.py`
    cdef list variants
    cdef unordered_map[string, size_t] by_class  # An index of `variants`.

    def __init__(self, str name, signature):
        self.name, self.plan, self.memory, self.track_writes = name, Plan(signature), HOST, True
        self.waits, self.variants = [], []

    cdef int check_memory(self, Argument* argument, Purpose purpose) except -1:
        """Refuse an array that is not in this target's memory, unless the target can use it all the same."""
        if argument.array.memory != HOST and argument.category != ABSTRACT:
            raise Refusal("device array")
        return 0

    @cython.final
    cdef int check_places(self, Call call) except -1:
        """Check where the arrays and textures are, and find their device."""
        cdef Argument* argument = call.arguments.data()
        cdef Argument* last = argument + call.count
        call.array_device, call.may_have_tensors, call.needs_keeping = NO_DEVICE, False, False
        try:
            while argument != last:
                if argument.outcome == READ:
                    if argument.array.memory != self.memory or argument.leaf.needs_managed:
                        call.is_repeatable = False
                        self.check_memory(argument, call.purpose)
                    call.may_have_tensors |= may_be_tensor(argument)
                    call.needs_keeping |= not argument.array.is_freed_in_order
                    if argument.array.device != call.array_device and argument.array.device != NO_DEVICE:
                        if call.array_device != NO_DEVICE:
                            raise Refusal("other device", argument.array.device, call.array_device)
                        call.array_device = argument.array.device
                argument += 1
        except Refusal as refusal:
            call.refuse(argument - call.arguments.data(), refusal)
        return 0 if call.handles is None else pack_handles(call, self.memory)

    @cython.final
    cdef inline int announce(self, Call call, int device) except -1:
        """Take the last step before the kernel is queued, and return whether autograd follows the launch.

        `call` is None where only the variables are meant.
        """
        cdef bint any_followed = False
        if unlikely(len(self.waits)):
            self.waits[0](f"This launch of {self.name}(), which JAX does not run,")
        if unlikely(self.stored is not None and len(self.stored)):
            any_followed = self.announce_stored(device)
            if call is not None:
                add_stored_handles(call, self.stored)
        if call is not None and call.may_have_tensors:
            any_followed |= note_writes(call, self.track_writes)
        if unlikely(any_followed and call is not None):
            arguments = call.arguments.data()
            self.refuse_gradient(
                call, [(<Output>each.output).fill for each in arguments[:call.count] if each.origin == FILLED_RESULT])
        self.launched_on |= <uint64_t>1 << (device & 63)
        return any_followed

    cdef int refuse_gradient(self, Call call, list fills) except -1:
        """Make `backward` raise through what a call may write. The module's variables count as its arguments."""
        cdef list uses = [(fill, False) for fill in fills if classify(fill).category == TORCH]
        for index in range(call.count):
            argument = &call.arguments[index]
            if may_be_tensor(argument):
                uses.append((tensor_behind(&argument.array), is_tracked(argument, self.track_writes)))
        for arrays in list((self.stored or {}).values()):
            uses += [(tensor_behind(&(<Fixed>each).array), self.track_writes and (<Fixed>each).is_written)
                     for each in arrays if (<Fixed>each).is_array]
        _autograd.refuse_gradient(self.name, [use for use in uses if use[0] is not None])
        return 0

    cdef int announce_stored(self, int device) except -1:
        """Do as `announce` for the arrays that the module's variables hold."""
        cdef Fixed fixed
        cdef bint any_followed = False
        for name, arrays in list(self.stored.items()):
            for fixed in arrays:
                if fixed.array.device not in (NO_DEVICE, device):
                    raise LaunchError(
                        f"{self.name}() would run on device {device}, but the variable {name} holds an array on "
                        f"device {fixed.array.device}.\nSet it again, or make a Module for each device.")
                if fixed.category != CUPY:
                    holder = f"{self.name}(): the variable {name}"
                    any_followed |= note_kept(fixed, self.track_writes, holder, "Set it again.")
        return any_followed

    cdef int64_t count_resident(self, const Geometry* geometry, int device) except -1:
        """Count the blocks of a fitted geometry that can run at once."""
        return HOST_RESIDENT_BLOCKS

    cdef int fit(self, Call call, int device) except -1:
        """Complete the call's geometry within the kernel's limits, or refuse it."""
        fit_block(&call.geometry, self.name, self.max_threads)
        if call.geometry.sizing != GIVEN:
            self.fit_grid(&call.geometry, HOST_RESIDENT_BLOCKS)
        self.admit(describe_geometry(&call.geometry))
        return 0

    @cython.final
    cdef int fit_grid(self, Geometry* geometry, int64_t most_blocks) except -1:
        """Size the grid from the count. A kernel that loops over it gets at most `most_blocks` from `grid_stride`."""
        if geometry.sizing == GRID_STRIDE:
            geometry.grid[0] = blocks_for(geometry.count[0], block_threads(geometry))
            if geometry.grid[0] > most_blocks:
                if self.loops is None:
                    self.loops = self.plan.habits is not None and self.plan.habits().loops
                if self.loops:
                    geometry.grid[0] = most_blocks
        for axis in range(max(geometry.count_rank, 1)):
            if geometry.sizing == FORALL:
                geometry.grid[axis] = blocks_for(geometry.count[axis], geometry.block[axis])
            if geometry.grid[axis] > MAX_GRID[axis]:
                raise _geometry_errors.too_many_blocks(self.name, axis, geometry.count[axis], geometry.block[axis])
        return 0

    cdef int run(self, Call call) except -1:
        """Launch a call that has been prepared."""
        self.announce(call, 0)
        return self.run_on_host(call)

    cdef int run_on_host(self, Call call, set unfilled=None) except -1:
        if not is_empty(&call.geometry):
            wait_for_pinned(call)
            shape, arguments = describe_geometry(&call.geometry), <uintptr_t>call.pointers.data()
            if self.is_sanitized:
                return self.run_sanitized(shape, arguments, list_passed(call, unfilled))
            self.execute(shape, arguments)
        return 0

    cdef int run_sanitized(self, object shape, uintptr_t arguments, list passed) except -1:
        stored = [(name, describe_array(&(<Fixed>each).array), (<Fixed>each).is_written)
                  for name, arrays in list((self.stored or {}).items()) for each in arrays if (<Fixed>each).is_array]
        self.execute_sanitized(shape, arguments, passed, stored)
        return 0
