"""A signature in the form that the launch path reads: a flat list of leaves."""

cdef enum:
    DYNAMIC = -1

cdef struct Field:
    uint16_t offset
    uint16_t size

cdef struct Axis:
    int64_t static_extent
    Field extent
    Field stride

# One array or one number that a kernel takes: a `signature.Parameter`, with its mapping inline.
cdef struct Leaf:
    int form
    uint32_t size
    uint32_t offset  # among the bytes of a call
    uint32_t alignment
    Element element
    bint takes_array
    bint writable
    bint needs_managed
    bint signed_strides
    int layout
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


cdef Field to_field(object field) except *:
    return Field(field.offset, field.size)


cdef int fill_leaf(Leaf* leaf, object source) except -1:
    leaf.form, leaf.size, leaf.alignment = source.form, source.size, source.alignment
    leaf.element = to_element(source.element)
    leaf.writable, leaf.needs_managed = source.writable, source.needs_managed
    leaf.takes_array = leaf.form in (FORM_MDSPAN, FORM_POINTER) or (leaf.form == FORM_UNKNOWN and leaf.size == 8)
    # A pointer is packed as a layout_right mdspan that stores nothing but its handle.
    leaf.index_max, leaf.handle = INT64_MAX, Field(0, 8)
    mapping = source.mapping
    if mapping is not None:
        leaf.layout, leaf.rank = mapping.layout, mapping.rank
        leaf.index_max = min(mapping.index_max, INT64_MAX)
        leaf.signed_strides = mapping.signed_strides
        leaf.handle, leaf.origin = to_field(mapping.handle), to_field(mapping.origin)
        for axis, extent in enumerate(mapping.static_extents):
            leaf.axes[axis].static_extent = DYNAMIC if extent is None else extent
            leaf.axes[axis].extent = to_field(mapping.extents[axis])
            leaf.axes[axis].stride = to_field(mapping.strides[axis])
    return 0


@cython.final
cdef class Plan:
    cdef readonly object signature
    cdef vector[Leaf] leaves
    cdef int count  # of parameters
    cdef uint32_t widest  # The largest element of any array that has axes, in bytes.
    cdef size_t size  # of all parameters' bytes

    def __cinit__(self, signature):
        self.signature, self.count = signature, len(signature)
        self.leaves.resize(self.count)
        for index, source in enumerate(signature):
            fill_leaf(&self.leaves[index], source)
            self.leaves[index].offset = self.size
            self.size += (source.size + 15) // 16 * 16
            if source.form == FORM_POINTER or self.leaves[index].rank:
                self.widest = max(self.widest, self.leaves[index].element.size)
