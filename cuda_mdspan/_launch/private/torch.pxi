"""Reads a tensor's C++ objects at the places that `torch_layout.py` found. Without them, torch is asked."""

cdef extern from *:
    """
    #define add_one(counter) ((void)__atomic_fetch_add(counter, 1, __ATOMIC_RELAXED))
    static thread_local const uint64_t *thread_keys = nullptr;
    """
    void add_one(uint32_t* counter) noexcept
    const uint64_t* thread_keys  # The dispatch keys that torch includes in this thread, and those that it excludes.

# The fields of `torch_layout`'s results. Those that were not found are 0.
cdef struct TorchLayout:
    size_t impl_word, keys_word
    uint64_t lazy_mask
    size_t storage_word, address_word, size_word
    size_t counter_word, version_half
    size_t autograd_word
    uintptr_t c10
    uint64_t tracer_mask
    uint64_t vtable
    size_t rank_word, guard_byte

# A TensorImpl has these words from `rank_word` on.
cdef struct TensorFields:
    uint64_t rank
    int64_t shape[5]
    int64_t strides[5]
    int64_t offset, count
    uint32_t dtype_and_device

# How torch has exported a tensor with these keys, dtype and device.
cdef struct KnownTensor:
    uint64_t keys
    uint32_t dtype_and_device
    DLTensor exported

cdef KnownTensor known_tensors[32]
cdef TorchLayout torch_at
cdef bint torch_examined = False
cdef object is_grad_enabled = None, forward_ad = None
cdef bytes KEYS_SYMBOL = torch_layout.KEYS_SYMBOL.encode()


cdef int examine_torch() except -1:
    global torch_examined, is_grad_enabled, forward_ad
    is_grad_enabled, forward_ad = sys.modules["torch"].is_grad_enabled, sys.modules["torch"].autograd.forward_ad
    lazy_bits, storage, version, autograd_word, tracer_keys, fields = torch_layout.find_all()
    torch_at.c10, torch_at.tracer_mask = tracer_keys or (0, 0)
    if lazy_bits is not None:
        torch_at.storage_word, torch_at.address_word, torch_at.size_word = storage or (0, 0, 0)
        torch_at.counter_word, torch_at.version_half = version or (0, 0)
        torch_at.autograd_word = autograd_word or 0
        if storage and tracer_keys and fields:
            torch_at.vtable, torch_at.rank_word, torch_at.guard_byte = fields
        torch_at.impl_word, torch_at.keys_word, torch_at.lazy_mask = lazy_bits
    torch_examined = True
    return 0


cdef inline uint64_t* tensor_impl(object tensor) except? NULL:
    if not torch_examined:
        examine_torch()
    return (<uint64_t**><PyObject*>tensor)[torch_at.impl_word] if torch_at.lazy_mask else <uint64_t*>NULL


cdef inline bint may_be_lazy(const uint64_t* impl) noexcept:
    return impl == NULL or impl[torch_at.keys_word] & torch_at.lazy_mask != 0


cdef inline bint may_be_tracing() noexcept:
    global thread_keys
    if not torch_at.tracer_mask:
        return True
    cdef const uint64_t* keys = thread_keys
    if keys == NULL:
        keys = thread_keys = <const uint64_t*>dlsym(<void*>torch_at.c10, KEYS_SYMBOL)
    return keys[0] & ~keys[1] & torch_at.tracer_mask != 0


cdef inline bint is_followed(object value) except -1:
    """Whether autograd would follow an operation on `value`, backward or perhaps forward."""
    if classify(value).category != TORCH:
        return False
    cdef const uint64_t* impl = tensor_impl(value)
    if impl != NULL and torch_at.autograd_word and not impl[torch_at.autograd_word]:
        return False
    return (value.requires_grad and is_grad_enabled()) or forward_ad._current_level >= 0


cdef inline const TensorFields* plain_fields(const uint64_t* impl) noexcept:
    """The fields of a tensor that is no more than they say, and whose memory torch hands out as it is. Else NULL."""
    if impl == NULL or impl[0] != torch_at.vtable or impl[torch_at.keys_word] & torch_at.tracer_mask:
        return NULL
    cdef const TensorFields* fields = <const TensorFields*>(impl + torch_at.rank_word)
    cdef const uint64_t* storage = <const uint64_t*>impl[torch_at.storage_word]
    if fields.rank > 5 or fields.count <= 0 or storage == NULL or not storage[torch_at.address_word]:
        return NULL
    return <const TensorFields*>NULL if (<const char*>storage)[torch_at.guard_byte] else fields


cdef inline KnownTensor* known_tensor(const uint64_t* impl, const TensorFields* fields) noexcept:
    return &known_tensors[slot_of(<const void*>(impl[torch_at.keys_word] + fields.dtype_and_device), 5)]


cdef inline bint describe_tensor(const uint64_t* impl, DLTensor* tensor) noexcept:
    """What torch would export, for a plain tensor of a kind that `learn_tensor` has seen."""
    cdef const TensorFields* fields = plain_fields(impl)
    if fields == NULL:
        return False
    cdef const KnownTensor* known = known_tensor(impl, fields)
    if known.keys != impl[torch_at.keys_word] or known.dtype_and_device != fields.dtype_and_device or not known.keys:
        return False
    tensor[0] = known.exported
    tensor.ndim, tensor.shape, tensor.strides = fields.rank, <int64_t*>fields.shape, <int64_t*>fields.strides
    tensor.data = <void*>(<const uint64_t*>impl[torch_at.storage_word])[torch_at.address_word]
    tensor.byte_offset = fields.offset * (tensor.bits * tensor.lanes >> 3)
    return True


cdef void learn_tensor(const uint64_t* impl, const DLTensor* exported) noexcept:
    """Notes an export, if `describe_tensor` then gives the same."""
    cdef const TensorFields* fields = plain_fields(impl)
    cdef DLTensor found
    if fields == NULL or not fields.rank:
        return
    cdef KnownTensor* known = known_tensor(impl, fields)
    known[0] = KnownTensor(impl[torch_at.keys_word], fields.dtype_and_device, exported[0])
    cdef int8_t device = fields.dtype_and_device >> 24
    if not (describe_tensor(impl, &found) and found.ndim == exported.ndim
            and (exported.device_type == DL_CPU or device == exported.device_id)
            and found.shape == exported.shape and found.strides == exported.strides
            and <char*>found.data + found.byte_offset == <char*>exported.data + exported.byte_offset):
        known.keys = 0


def describes_tensor(tensor):
    """Whether a tensor is read with no export. One of its dtype and device must have been passed before."""
    cdef DLTensor found
    return classify(tensor).category == TORCH and describe_tensor(tensor_impl(tensor), &found)


cdef inline bint may_leave_storage(const uint64_t* impl, uintptr_t address, uint64_t size) noexcept:
    if impl == NULL or not torch_at.storage_word or not impl[torch_at.storage_word]:
        return True
    cdef const uint64_t* storage = <const uint64_t*>impl[torch_at.storage_word]
    cdef uintptr_t start = storage[torch_at.address_word]
    return not start or address < start or address - start + size > storage[torch_at.size_word]


cdef inline int increment_version(object tensor) except -1:
    cdef const uint64_t* impl = tensor_impl(tensor)
    if impl == NULL or not torch_at.counter_word:
        libraries.increment_version(tensor)
    elif impl[torch_at.counter_word]:
        add_one(<uint32_t*>impl[torch_at.counter_word] + torch_at.version_half)
    return 0


def reads_torch_structs():
    """Whether tensors are being read, and their versions raised, the fast way."""
    return all((torch_at.storage_word, torch_at.counter_word, torch_at.autograd_word, torch_at.tracer_mask))
