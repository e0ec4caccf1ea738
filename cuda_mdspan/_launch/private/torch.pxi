"""Reads a tensor's C++ object at the places that `torch_layout.py` found. Without them, torch is asked."""

cdef bint torch_examined = False
cdef size_t torch_impl_word = 0, torch_keys_word = 0
cdef uint64_t torch_lazy_mask = 0


cdef inline bint may_be_lazy(object tensor) except -1:
    global torch_examined, torch_impl_word, torch_keys_word, torch_lazy_mask
    if not torch_examined:
        torch_impl_word, torch_keys_word, torch_lazy_mask = torch_layout.find_lazy_bits() or (0, 0, 0)
        torch_examined = True
    if not torch_lazy_mask:
        return True
    cdef uint64_t* impl = (<uint64_t**><PyObject*>tensor)[torch_impl_word]
    return impl == NULL or impl[torch_keys_word] & torch_lazy_mask != 0
