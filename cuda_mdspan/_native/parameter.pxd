from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memcpy

from cuda_mdspan._native.array cimport MAX_RANK, Element

# `_signature.Form`
cdef enum Form:
    MDSPAN = 0
    POINTER = 1
    VALUE = 2
    UNKNOWN = 3

# `_signature.Layout`
cdef enum Layout:
    RIGHT = 0
    LEFT = 1
    STRIDE = 2
    SIGNED = 3

cdef enum:
    DYNAMIC = -1

cdef struct Field:
    uint16_t offset
    uint16_t size

cdef struct Axis:
    int64_t static_extent
    Field extent
    Field stride

# `_signature.Parameter`, with its mapping inline.
cdef struct Parameter:
    Form form
    uint32_t size
    uint32_t offset  # among the bytes of a call
    uint32_t alignment
    Element element
    bint takes_array
    bint writable
    bint needs_managed
    bint signed_strides
    Layout layout
    int rank
    int64_t index_max
    Field handle
    Field origin
    Axis axes[MAX_RANK]


cdef inline void store(char* out, Field field, int64_t value) noexcept nogil:
    # CUDA is little-endian, so the first bytes of `value` are the narrower integer.
    if field.size == 8:
        memcpy(out + field.offset, &value, 8)
    elif field.size == 4:
        memcpy(out + field.offset, &value, 4)
    elif field.size:
        memcpy(out + field.offset, &value, field.size)
