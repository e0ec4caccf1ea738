"""What a Python value is to a launch, and what each kind of producer can do. The order here means nothing."""

cdef enum Category:
    NONE
    PYTHON_BOOL
    PYTHON_INT
    PYTHON_FLOAT
    PYTHON_COMPLEX
    NUMPY_SCALAR
    CTYPES_SCALAR
    NAME  # A str or an enum's member, which may stand for an enumerator.
    SEQUENCE
    DICT
    OUTPUT
    LEFT_OUT
    TEXTURE
    CORE_TEXTURE  # or surface
    CUPY_TEXTURE  # or surface
    CUPY
    TORCH
    NUMPY
    CORE_VIEW
    TORCH_TRACED  # It exists only while torch traces.
    EXCHANGE  # It has DLPack's C exchange API.
    MASKED
    CORE_BUFFER
    CUPY_POINTER
    JAX
    JAX_TRACER
    ABSTRACT
    FIXED
    OTHER  # It may have an array protocol.


cdef inline bint is_python_number(Category category) noexcept:
    return category in (PYTHON_BOOL, PYTHON_INT, PYTHON_FLOAT, PYTHON_COMPLEX)


cdef inline bint is_plain_value(Category category) noexcept:
    """Whether its bytes follow from the value alone, so that it has nothing to read, allocate or keep alive."""
    return is_python_number(category) or category in (NONE, NUMPY_SCALAR, CTYPES_SCALAR, NAME, SEQUENCE, DICT)


cdef inline bint is_texture(Category category) noexcept:
    return category in (TEXTURE, CORE_TEXTURE, CUPY_TEXTURE)


cdef inline bint is_pending(Category category) noexcept:
    """Whether it gets its value from the rest of the call."""
    return category in (OUTPUT, LEFT_OUT)


cdef inline bint may_be_array(Category category) noexcept:
    return not (is_plain_value(category) or is_texture(category) or is_pending(category))


cdef inline bint is_read_in_place(Category category) noexcept:
    """Whether it is read with no export, and so can be read twice for one call."""
    return category in (CUPY, TORCH, NUMPY, CORE_VIEW)


cdef inline bint has_current_stream(Category category) noexcept:
    """Whether all of a library's arrays share one stream, so that it is enough to ask one of them."""
    return category in (CUPY, TORCH, EXCHANGE)
