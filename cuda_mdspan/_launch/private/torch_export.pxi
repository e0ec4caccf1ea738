"""Describes a plain tensor as torch's DLPack export would, from its TensorImpl and an earlier export."""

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
