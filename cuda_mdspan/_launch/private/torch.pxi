"""Reads a tensor's C++ objects at the places that `torch_layout.py` found. Without them, torch is asked."""

cdef extern from *:
    """
    #define add_one(counter) ((void)__atomic_fetch_add(counter, 1, __ATOMIC_RELAXED))
    """
    void add_one(uint32_t* counter) noexcept

# The fields of `torch_layout`'s three results. Those that were not found are 0.
cdef struct TorchLayout:
    size_t impl_word, keys_word
    uint64_t lazy_mask
    size_t storage_word, address_word, size_word
    size_t counter_word, version_half

cdef TorchLayout torch_at
cdef bint torch_examined = False


cdef int examine_torch() except -1:
    global torch_examined
    if (lazy_bits := torch_layout.find_lazy_bits()) is not None:
        torch_at.storage_word, torch_at.address_word, torch_at.size_word = torch_layout.find_storage() or (0, 0, 0)
        torch_at.counter_word, torch_at.version_half = torch_layout.find_version() or (0, 0)
        torch_at.impl_word, torch_at.keys_word, torch_at.lazy_mask = lazy_bits
    torch_examined = True
    return 0


cdef inline uint64_t* tensor_impl(object tensor) except? NULL:
    if not torch_examined:
        examine_torch()
    return (<uint64_t**><PyObject*>tensor)[torch_at.impl_word] if torch_at.lazy_mask else <uint64_t*>NULL


cdef inline bint may_be_lazy(const uint64_t* impl) noexcept:
    return impl == NULL or impl[torch_at.keys_word] & torch_at.lazy_mask != 0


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
    return bool(torch_at.lazy_mask and torch_at.storage_word and torch_at.counter_word)
