"""Packs an argument that is not an array: a number, an enumerator, a vector, an address or raw bytes."""


cdef int pack_raw(const Leaf* leaf, object value, Category category, char* out) except -1:
    """For a type whose inside we cannot see: the value's own bytes, of which there must be enough."""
    cdef Element own
    cdef uint32_t size = leaf.size
    scalar_element(value, category, &own)
    # A number is never the bits of another type. Where the type is not known at all, it may be the number's.
    if leaf.form != FORM_UNKNOWN and own.kind < KIND_RECORD:
        if from_element(own) != _elements.CXX_NUMBERS.get((<object>leaf.source).element_type):
            raise Refusal("not a value")
    if category == NUMPY or category == NUMPY_SCALAR:
        read_dtype(value.dtype, &own)
        if category == NUMPY and value.dtype.type is not numpy.void:
            raise Refusal("not a value")
        return copy_bytes(value.tobytes(), size, out)
    if isinstance(value, CTYPES_DATA):
        if isinstance(value, ctypes.BigEndianStructure):
            raise Refusal("byte order", "big-endian")
        return copy_bytes(bytes(value), size, out)
    # cuda.core passes a Python int as 8 bytes, which also serves a narrower integer of unknown type.
    if own.kind == KIND_INT and size in (1, 2, 4, 8):
        return pack_integer(Element(size, 0, KIND_INT if value < 0 else KIND_UINT, KIND_OPAQUE), value, out)
    if own.kind != KIND_OPAQUE:
        if own.size != size:
            raise Refusal("size", own.size)
        return pack_number(own, value, category, out)
    data = core_bytes(value)
    if data is None:
        raise Refusal("not a value")
    return copy_bytes(data, size, out)


cdef int pack_vector(Element element, object value, Category category, char* out) except -1:
    """A vector type's fields are known, so it takes numbers and never raw bytes."""
    cdef Element own
    if category == SEQUENCE or isinstance(value, ctypes.Array):
        return pack_lanes(element, value, out)
    if category == NUMPY and value.ndim == 1 and not value.dtype.names:
        return pack_lanes(element, value, out)
    if isinstance(value, ctypes.Structure):
        value = _records.from_ctypes(value)
        category = classify(value).category
    elif category == NUMPY and value.dtype.names and value.size == 1:
        value, category = value.flat[0], NUMPY_SCALAR
    scalar_element(value, category, &own)
    if own.kind == KIND_COMPLEX and element.lanes == 2 and element.lane_kind == KIND_FLOAT:
        return pack_number(Element(element.size, 0, KIND_COMPLEX, KIND_OPAQUE), value, category, out)
    if own.kind == KIND_RECORD and own.lanes:
        return pack_lanes(element, numpy.frombuffer(value.tobytes(), value.dtype[0].base), out)
    raise Refusal("not a value")


cdef int pack_address(const Leaf* leaf, object value, Category category, char* out) except -1:
    cdef Element own
    cdef size_t address = 0
    scalar_element(value, category, &own)
    if own.kind == KIND_INT or own.kind == KIND_UINT:
        pack_number(Element(8, 0, KIND_UINT, KIND_OPAQUE), value, category, <char*>&address)
    elif isinstance(value, ctypes._Pointer):
        copy_bytes(bytes(value), 8, <char*>&address)
    elif category != NONE:
        raise Refusal("not an array")
    if address & (leaf.alignment - 1):
        raise Refusal("alignment", address)
    memcpy(out, &address, 8)
    return 0


cdef bint pack_enumerator(const Leaf* leaf, object value, Category category, char* out) except -1:
    """Pack a name, or a Python enum's member by its name. An IntEnum's may have none here, and is then an integer."""
    cdef dict known = <dict>leaf.enumerators
    if not known:
        values = (<object>leaf.source).enumerators or {}
        known.update({name: number.to_bytes(17, "little", signed=True)[:leaf.size] for name, number in values.items()})
    if (data := known.get(value._name_ if isinstance(value, ENUM) else value)) is not None:
        copy_bytes(data, leaf.size, out)
    elif category == NAME:
        raise Refusal("enumerator", ", ".join(known) or "not known")
    return data is not None


cdef inline int pack_value(const Leaf* leaf, object value, Category category, char* out) except -1:
    if category == PYTHON_FLOAT and leaf.form == FORM_VALUE and leaf.element.kind == KIND_FLOAT:
        return pack_real(KIND_FLOAT, leaf.element.size, value, out)
    if category == PYTHON_INT and leaf.takes_integer and likely(type(value) is int):
        return pack_integer(leaf.element, value, out)
    return pack_other_value(leaf, value, category, out)


cdef int pack_other_value(const Leaf* leaf, object value, Category category, char* out) except -1:
    if leaf.form in (FORM_STRUCT, FORM_ARRAY, FORM_OPTIONAL, FORM_EXTENTS, FORM_SAMPLER):
        return pack_whole(leaf, value, category, out)
    if leaf.enumerators != NULL and (category == NAME or (category == PYTHON_INT and isinstance(value, ENUM))):
        if pack_enumerator(leaf, value, category, out):
            return 0
    if leaf.form == FORM_MDSPAN:
        raise Refusal("not an array")
    if leaf.form == FORM_POINTER or (category == NONE and leaf.takes_array):
        return pack_address(leaf, value, category, out)
    if leaf.element.lanes:
        return pack_vector(leaf.element, value, category, out)
    if leaf.form == FORM_UNKNOWN or leaf.element.kind == KIND_RECORD:
        return pack_raw(leaf, value, category, out)
    if category == OTHER or category == CORE_BUFFER:
        # Some of cuda.core's objects stand for a handle, which C++ declares as a 64-bit integer.
        data = core_bytes(value)
        if data is not None and is_integer(leaf.element.kind):
            return copy_bytes(data, leaf.size, out)
    return pack_number(leaf.element, value, category, out)
