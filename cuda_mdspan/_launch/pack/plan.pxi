"""A signature in the form that the launch path reads: a flat list of leaves."""

cdef enum:
    DYNAMIC = -1
    # A rule is the shape that an array must have. Each entry is a fixed extent, FREE, or a symbol from `encode_name`.
    FREE = -1

cdef struct Field:
    uint16_t offset
    uint16_t size

cdef struct Axis:
    int64_t static_extent
    Field extent
    Field stride

# One array or one number that a kernel takes: a `signature.Parameter`, with its mapping inline. A struct is a
# leaf too, for when it is given as one record.
cdef struct Leaf:
    int form
    uint32_t size
    uint32_t offset  # among the bytes of a call, or for a field among those of its struct
    uint32_t alignment
    Element element
    bint takes_array
    bint takes_integer
    bint takes_handle  # of a texture or a surface
    bint writable
    bint needs_managed
    bint signed_strides
    int layout
    int rank
    int integer_symbol  # This integer's name, once a shape or a grid follows from it. Otherwise -1.
    int64_t index_max
    Field handle
    Field origin
    Axis axes[MAX_RANK]
    # What most launches read ends here, and so lies in few cache lines.
    int first_field, field_count  # among the plan's leaves
    Py_ssize_t count  # of an array's items
    bint has_record, is_restrict
    bint holds_arrays, holds_rules  # in any of its fields, or theirs
    # The plan keeps these alive. The last two have passed their checks, which need not be made again.
    PyObject* source
    PyObject* field_names
    PyObject* known_record
    PyObject* known_class
    PyObject* enumerators  # An enum's bytes for each name, which are filled in on first use. Otherwise NULL.
    int extent_symbol  # The extent that this number must equal, or -1.
    int rule_length  # -1 if its shape has no rule
    bint has_ellipsis, counts_elements
    int64_t rule[MAX_RANK + 1]


cdef inline int64_t encode_name(int64_t symbol) noexcept:
    """Encode a symbol as a negative number, to tell it from a size. It is its own inverse."""
    return FREE - 1 - symbol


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
    leaf.writable, leaf.needs_managed, leaf.is_restrict = source.writable, source.needs_managed, source.is_restrict
    leaf.takes_array = leaf.form in (FORM_MDSPAN, FORM_POINTER) or (leaf.form == FORM_UNKNOWN and leaf.size == 8)
    # cudaTextureObject_t and cudaSurfaceObject_t are names for this type.
    leaf.takes_handle = leaf.size == 8 and (
        leaf.form == FORM_UNKNOWN or (leaf.form == FORM_VALUE and source.element_type == "unsigned long long"))
    # A pointer is packed as a layout_right mdspan that stores nothing but its handle.
    leaf.index_max, leaf.handle = INT64_MAX, Field(0, 8)
    leaf.source, leaf.has_record, leaf.count = <PyObject*>source, source.record is not None, source.count
    leaf.extent_symbol = -1 if source.extent_name is None else symbol_of(source.extent_name)
    leaf.takes_integer, leaf.integer_symbol = source.is_integer, leaf.extent_symbol
    leaf.rule_length = -1 if source.axes is None else len(source.axes)
    for index, entry in enumerate(source.axes or ()):
        leaf.has_ellipsis |= entry is ...
        if isinstance(entry, int) or entry is None:
            leaf.rule[index] = FREE if entry is None else entry
        else:
            leaf.rule[index] = encode_name(ELLIPSIS if entry is ... else symbol_of(entry))
    leaf.counts_elements = leaf.form != FORM_MDSPAN and leaf.rule_length == 1 and not leaf.has_ellipsis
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
    cdef vector[Leaf] leaves  # The parameters, and then the fields of each struct side by side.
    cdef int count  # of parameters
    cdef uint32_t widest  # The largest element of any array that has axes, in bytes.
    cdef size_t size  # of all parameters' bytes
    cdef bint has_names, has_named_numbers, has_expressions, has_fields, has_unknown_types
    cdef public bint may_overlap
    cdef public object habits  # Gives the kernel's `Habits`. None where its code is not known.
    cdef public object template_integers  # Gives them by name. None where they are not known.
    cdef dict sought  # What `seek_integers` gave for each symbol.
    cdef list enumerators  # for each enum
    cdef set overwritten  # The offsets of the results that have been seen to need no fill.
    cdef list field_names, allocators, known_classes  # for each leaf

    def __cinit__(self, signature):
        cdef Leaf* leaf
        cdef const Leaf* field
        cdef list sources = list(signature)
        self.signature, self.count, self.field_names, self.overwritten = signature, len(signature), [], set()
        self.sought, self.enumerators = {}, []
        for index, source in enumerate(sources):
            self.leaves.resize(index + 1)
            leaf = &self.leaves[index]
            fill_leaf(leaf, source)
            leaf.offset = self.size if index < self.count else source.offset
            if index < self.count:
                self.size += (source.size + 15) // 16 * 16
            if leaf.takes_array and (leaf.form == FORM_POINTER or leaf.rank):
                self.widest = max(self.widest, leaf.element.size)
            self.has_unknown_types |= leaf.form == FORM_UNKNOWN
            self.has_named_numbers |= leaf.extent_symbol >= 0
            self.has_names |= leaf.rule_length >= 0 or leaf.extent_symbol >= 0
            self.has_expressions |= any(map(_expressions.is_computed, source.axes or ()))
            if source.is_enum:
                self.enumerators.append(values := {})
                leaf.enumerators = <PyObject*>values
            names = tuple([each.name and sys.intern(each.name) for each in source.fields])
            self.field_names.append(names)
            leaf.first_field, leaf.field_count, leaf.field_names = len(sources), len(names), <PyObject*>names
            sources += source.fields
        for index in reversed(range(len(sources))):
            leaf = &self.leaves[index]
            for at in range(leaf.first_field, leaf.first_field + leaf.field_count):
                field = &self.leaves[at]
                leaf.holds_arrays |= field.holds_arrays or field.takes_array
                leaf.holds_rules |= field.holds_rules or field.rule_length >= 0 or field.extent_symbol >= 0
        self.has_fields = len(sources) > self.count
        self.allocators, self.known_classes = [None] * len(sources), [None] * len(sources)

    cdef object seek_integers(self, int symbol):
        """Mark the leaves that give a name its value. If it is a template's parameter, return that value."""
        if symbol not in self.sought:
            name = symbol_names[symbol]
            constant = self.template_integers().get(name) if self.template_integers else None
            for source in self.signature.integers_called(name) if constant is None else ():
                for index in range(self.leaves.size()):
                    if self.leaves[index].source == <PyObject*>source:
                        self.leaves[index].integer_symbol, self.has_named_numbers = symbol, True
            self.sought[symbol] = constant
        return self.sought[symbol]
