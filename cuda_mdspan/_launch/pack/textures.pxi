"""Checks a texture against its parameter, and writes its handle once the target and the device are known."""

# detail/sampler.cuh has the same fields.
cdef struct Sampler:
    uint64_t handle
    int32_t extents[3]
    float scales[3]
    int32_t snaps

cdef bint any_stored_texture = False


cdef class TextureHandle:
    """A texture or a surface in one place, with all that keeps it valid. Each target has a subclass."""

    cdef readonly uint64_t value
    cdef readonly int device
    cdef object owner  # Another library's object.
    cdef bint is_cupy
    cdef Hold written  # The last copy into it that was queued.
    cdef bint is_untracked  # Whether kernels may use it that we do not see being queued.

    def __init__(self, uint64_t value, int device):
        self.value, self.device = value, device


cdef class TextureBase:
    """What a launch needs of a Texture. The subclass provides `_copy_on`."""

    cdef public dict _copies  # By device and rank. None once closed.
    cdef public int _home  # The device to prefer, or NO_DEVICE.
    cdef Element lane
    cdef vector[int64_t] extents
    cdef vector[int] ranks  # The default comes first. In a rank below the array's, the last axis is channels.
    cdef bint is_normalized, is_linear

    def __init__(self, lane, shape, ranks, bint is_normalized, bint is_linear):
        self.lane, self.extents, self.ranks = to_element(lane), shape, ranks
        self.is_normalized, self.is_linear, self._copies, self._home = is_normalized, is_linear, {}, NO_DEVICE

    @cython.final
    cdef Element element_at(self, size_t rank) noexcept:
        cdef int64_t lanes = self.extents.back()
        if rank == self.extents.size():
            return self.lane
        return Element(self.lane.size * lanes, lanes, KIND_RECORD, self.lane.kind)


cdef inline bint is_texture(Category category) noexcept:
    return TEXTURE <= category <= CUPY_TEXTURE


cdef bint is_surface(object value) except -1:
    return "Surface" in type(value).__name__


cdef int check_open(const Argument* argument) except -1:
    value = <object>argument.value
    if argument.category == TEXTURE and (<TextureBase>value)._copies is None:
        raise Refusal("closed")
    if argument.category == CORE_TEXTURE and value.is_closed:
        raise Refusal("closed")
    return 0


cdef bint same_channels(Element declared, Element found) noexcept:
    return (declared.size == found.size and max(declared.lanes, 1) == max(found.lanes, 1) and same_kind(
        declared.lane_kind if declared.lanes else declared.kind, found.lane_kind if found.lanes else found.kind))


cdef int pack_sampler(const Leaf* leaf, TextureBase texture, char* out) except -1:
    cdef Sampler sampler
    for rank in texture.ranks:
        if rank == leaf.rank and same_channels(leaf.element, texture.element_at(rank)):
            break
    else:
        offers = [(rank, from_element(texture.element_at(rank))) for rank in texture.ranks]
        raise Refusal("texture", leaf.rank, " or ".join([f"rank {rank} and {held} elements" for rank, held in offers]))
    memset(&sampler, 0, sizeof(Sampler))
    for axis in range(leaf.rank):
        sampler.extents[axis] = texture.extents[axis]
        sampler.scales[axis] = 1.0 / texture.extents[axis] if texture.is_normalized else 1
    sampler.snaps = texture.is_normalized and not texture.is_linear
    memcpy(out, &sampler, sizeof(Sampler))
    return 0


cdef int pack_texture(Call call, Argument* argument, char* out) except -1:
    """All but the handle."""
    cdef const Leaf* leaf = argument.leaf
    cdef TextureBase texture = <TextureBase>argument.value if argument.category == TEXTURE else None
    call.has_textures = True
    check_open(argument)
    if call.allocates and not (call.is_recorded or call.reader.wants_streams):
        raise Refusal("traced texture")
    if leaf.form == FORM_SAMPLER and texture is not None:
        pack_sampler(leaf, texture, out)
        argument.rank = leaf.rank
    elif not leaf.takes_handle:
        raise Refusal("not an array" if leaf.form in (FORM_MDSPAN, FORM_POINTER) else "not a value")
    elif texture is not None:
        argument.rank = texture.ranks[0]
        if texture.ranks.size() > 1 and texture.extents.size() == 2:
            raise Refusal("open rank", texture.extents.back())
    if texture is not None:  # For the named extents.
        argument.array.element = texture.lane
        memcpy(argument.array.shape, texture.extents.data(), argument.rank * sizeof(int64_t))
    return 0


cdef int texture_traits(TextureBase texture, Traits* traits) except -1:
    if texture._copies is None:
        raise Refusal("closed")
    traits.sort, traits.rank = SORT_TEXTURE, texture.extents.size()
    traits.element = texture.element_at(min(texture.ranks.front(), texture.ranks.back()))
    traits.has_channels = texture.ranks.front() < traits.rank
    return 0


cdef int device_for_textures(Call call) except -1:
    """The arrays' device, else the stream's, else that of a texture, else the current one."""
    cdef int device = call.device
    cdef const Argument* argument
    if require() > 1 and device == NO_DEVICE and stream_device(call.stream) == NO_DEVICE:
        for index in range(call.count):
            argument = &call.arguments[index]
            if argument.category == CORE_TEXTURE:
                return (<object>argument.value).device.device_id
            if argument.category == TEXTURE and device == NO_DEVICE:
                device = (<TextureBase>argument.value)._home
    return choose_device(call, device)


cdef TextureHandle find_handle(const Argument* argument, int device):
    cdef TextureHandle handle
    value = <object>argument.value
    check_open(argument)
    if argument.category == TEXTURE:
        return (<TextureBase>value)._copies.get((device, argument.rank)) or value._copy_on(device, argument.rank)
    if device == NO_DEVICE:
        raise Refusal("device texture")
    if argument.category == CORE_TEXTURE and devices > 1 and value.device.device_id != device:
        raise Refusal("other device", value.device.device_id, device)
    handle = TextureHandle(value.ptr if argument.category == CUPY_TEXTURE else int(value.handle), device)
    handle.owner, handle.is_cupy = value, argument.category == CUPY_TEXTURE
    return handle


cdef int pack_handles(Call call, Memory memory, Use use) except -1:
    """Settles the call's device, and gives each texture's parameter a handle that is valid there."""
    cdef TextureHandle handle
    cdef list handles = []
    cdef int index = 0
    if memory == DEVICE:
        call.device, call.has_special_memory = device_for_textures(call), True
    try:
        for index in range(call.count):
            if is_texture(call.arguments[index].category):
                handle = find_handle(&call.arguments[index], call.device if memory == DEVICE else NO_DEVICE)
                memcpy(call.data.data() + call.arguments[index].offset, &handle.value, 8)
                handles.append(handle)
                if use == STORED:
                    stop_tracking(handle)
    except Refusal as refusal:
        call.refuse(index, refusal)
    call.handles = handles
    return 0


cdef list recorded_handles(set launches):
    """Those that a replay will use."""
    cdef list handles = []
    cdef Call call
    cdef int index = 0
    for launch in launches:
        call = (<Launch>launch).call
        if call.has_textures:
            try:
                for index in range(call.count):
                    check_open(&call.arguments[index])
            except Refusal as refusal:
                call.refuse(index, refusal)
            handles += call.handles
    return handles


cdef Fixed fix_handle(TextureHandle handle):
    """For a variable."""
    global any_stored_texture
    cdef Fixed fixed = Fixed.__new__(Fixed)
    fixed.source, fixed.array.device, any_stored_texture = handle, handle.device, True
    return fixed


cdef int add_stored_handles(Call call, dict stored) except -1:
    """A module may be dropped while its kernel is queued, so the launch keeps its variables' textures too."""
    for held in list(stored.values()):
        for fixed in held:
            if isinstance((<Fixed>fixed).source, TextureHandle):
                call.handles = (call.handles or []) + [(<Fixed>fixed).source]
                call.has_textures = call.has_special_memory = True
    return 0
