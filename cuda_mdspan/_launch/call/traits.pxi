"""Finds what a template may know of an argument. Its instantiations are looked up by exactly that."""

cdef struct Traits:
    Element element
    uint8_t sort, rank, c_contiguous, f_contiguous, fits_int32, writable, has_shape, has_channels


cdef void array_traits(const Array* array, Traits* traits) noexcept:
    cdef int64_t count = count_elements(array, array.rank), distance = 0
    cdef int64_t right = array.element.size, left = right
    cdef int axis
    traits.sort, traits.element, traits.rank = SORT_ARRAY, array.element, array.rank
    traits.c_contiguous = count == 0 or find_gap(array, array.rank, &right, False) < 0
    traits.f_contiguous = count == 0 or find_gap(array, array.rank, &left, True) < 0
    traits.writable = not array.readonly
    if not (traits.c_contiguous or traits.f_contiguous):
        distance = byte_distance(array, array.rank)
        traits.writable = traits.writable and distance >= 0 and find_overlap(array) == DISTINCT
    traits.fits_int32 = 0 <= count <= INT32_MAX and 0 <= distance <= <int64_t>INT32_MAX * array.element.size
    for axis in range(array.rank):
        traits.fits_int32 &= array.shape[axis] <= INT32_MAX


cdef int output_traits(Output output, Array* array, Traits* traits) except -1:
    array.element = Element(1, 0, KIND_OPAQUE, KIND_OPAQUE) if output.element is None else to_element(output.element)
    set_rank(array, len(output.shape or ()))
    for axis in range(array.rank):
        array.shape[axis] = 1 if output.has_names else output.shape[axis]
    set_c_strides(array)
    array.readonly = False
    array_traits(array, traits)
    traits.sort, traits.f_contiguous = SORT_OUTPUT, True
    traits.has_shape = output.shape is not None and not output.has_names
    return 0


cdef int texture_traits(TextureBase texture, Traits* traits) except -1:
    if texture._copies is None:
        raise Refusal("closed")
    traits.sort, traits.rank = SORT_TEXTURE, texture.extents.size()
    traits.element = texture.element_at(min(texture.ranks.front(), texture.ranks.back()))
    traits.has_channels = texture.ranks.front() < traits.rank
    return 0


cdef int find_traits(const Argument* argument, Traits* traits) except -1:
    value = <object>argument.value
    memset(traits, 0, sizeof(Traits))
    if argument.outcome == READ:
        array_traits(&argument.array, traits)
        return 0
    if argument.category == OUTPUT:
        return output_traits(<Output>value, <Array*>&argument.array, traits)
    if argument.category == TEXTURE:
        return texture_traits(<TextureBase>value, traits)
    scalar_element(value, argument.category, &traits.element)
    if traits.element.kind == KIND_OPAQUE:
        traits.sort = SORT_OTHER
    else:
        traits.sort = SORT_PYTHON_NUMBER if is_python_number(argument.category) else SORT_TYPED_NUMBER
    if argument.category == PYTHON_INT:
        if INT32_MIN <= value <= INT32_MAX:
            traits.element.size = 4
        elif not INT64_MIN <= value <= INT64_MAX:
            traits.element.kind = KIND_UINT
    return 0


cdef object describe_traits(const Argument* argument, bint with_shape):
    cdef Traits traits
    find_traits(argument, &traits)
    return _traits.Traits(
        _traits.Sort(traits.sort), from_element(traits.element), traits.rank, bool(traits.c_contiguous),
        bool(traits.f_contiguous), bool(traits.fits_int32), bool(traits.writable),
        shape_tuple(&argument.array) if traits.has_shape or (with_shape and traits.sort == SORT_ARRAY)
        else None, bool(traits.has_channels))
