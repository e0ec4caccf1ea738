"""Converts an argument that is not an array to its parameter's type, and writes the bytes."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport copysign, fabs, frexp, isfinite, isinf, isnan, ldexp, nearbyint, signbit
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from cuda_mdspan._native.array cimport (
    BFLOAT, BOOL, BYTE, COMPLEX, FLOAT, FP8_E4M3, FP8_E5M2, INT, OPAQUE, RECORD, UINT, Element, read_dtype)
from cuda_mdspan._native.categories cimport (
    CORE_BUFFER, CTYPES_SCALAR, NONE, NUMPY, NUMPY_SCALAR, OTHER, PYTHON_BOOL, PYTHON_COMPLEX, PYTHON_FLOAT,
    PYTHON_INT, SEQUENCE, Category, classify)
from cuda_mdspan._native.parameter cimport MDSPAN, POINTER, UNKNOWN, VALUE, Field, Parameter, store

import ctypes

import numpy

from cuda_mdspan._launch.pack.core_values import core_bytes
from cuda_mdspan._model.refusals import Refusal

cdef object CTYPES_DATA = ctypes.Array.__base__
cdef frozenset CTYPES_NUMBERS = frozenset("?bBhHiIlLqQfdP")
cdef object LONG_FLOATS = (numpy.longdouble, numpy.clongdouble)


cdef inline bint is_integer(int kind) noexcept:
    return kind in (INT, UINT, BOOL, BYTE)


cdef inline bint is_real(int kind) noexcept:
    return kind in (FLOAT, BFLOAT, FP8_E4M3, FP8_E5M2)


cdef int scalar_element(object value, Category category, Element* element) except -1:
    """The type that a value has of itself. It is OPAQUE for what is no number or record."""
    element[0] = Element(8, 0, OPAQUE, OPAQUE)
    if category == PYTHON_FLOAT:
        element.kind = FLOAT
    elif category == PYTHON_INT:
        element.kind = INT
    elif category == PYTHON_BOOL:
        element.kind, element.size = BOOL, 1
    elif category == PYTHON_COMPLEX:
        element.kind, element.size = COMPLEX, 16
    elif category == NUMPY_SCALAR and value.itemsize:
        read_dtype(value.dtype, element)
    elif category == CTYPES_SCALAR and value._type_ in CTYPES_NUMBERS:
        read_dtype(numpy.dtype(value._type_), element)
    return 0


cdef int pack_integer(Element element, object number, char* out) except -1:
    cdef int overflow, bits = 8 * element.size
    cdef bint is_signed = element.kind == INT or element.kind == BYTE
    cdef int64_t small = PyLong_AsLongLongAndOverflow(number, &overflow)
    cdef int value_bits = 1 if element.kind == BOOL else min(bits - is_signed, 63)
    cdef int64_t excess = small >> value_bits
    if not overflow and bits <= 64 and (excess == 0 or (is_signed and excess == -1)):
        store(out, Field(0, element.size), small)
        return 0
    limit = (<object>1) << (1 if element.kind == BOOL else bits - is_signed)
    if not (-limit if is_signed else 0) <= number < limit:
        raise Refusal("range", -limit if is_signed else 0, limit - 1)
    data = int(number).to_bytes(element.size, "little", signed=is_signed)
    return copy_bytes(data, element.size, out)


cdef int64_t narrow(double value, int exponent_bits, int fraction_bits, bint has_infinity) noexcept:
    """Rounds to a small floating type, ties to even. Returns its bits, or -1 if it cannot hold the value."""
    cdef int64_t sign = <int64_t>(signbit(value) != 0) << (exponent_bits + fraction_bits)
    cdef int64_t not_a_number = (1 << (exponent_bits + fraction_bits)) - 1
    cdef int64_t infinity = not_a_number >> fraction_bits << fraction_bits
    cdef int exponent, lowest = 2 - (1 << (exponent_bits - 1))
    if isnan(value):
        return sign | not_a_number
    if isinf(value):
        return sign | infinity if has_infinity else -1
    frexp(value, &exponent)
    exponent = max(exponent - 1, lowest) if value != 0 else lowest
    # The leading one of a normal number, and a carry out of its fraction, both add to the exponent.
    cdef int64_t bits = <int64_t>nearbyint(ldexp(fabs(value), fraction_bits - exponent))
    bits += <int64_t>(exponent - lowest) << fraction_bits
    return sign | bits if bits < (infinity if has_infinity else not_a_number) else -1


cdef int pack_real(int kind, uint32_t size, double value, char* out) except -1:
    cdef float single
    cdef int64_t bits
    if size == 8:
        memcpy(out, &value, 8)
        return 0
    if size == 4:
        single = <float>value
        if isinf(single) and isfinite(value):
            raise Refusal("overflow")
        memcpy(out, &single, 4)
        return 0
    if kind == FLOAT or kind == FP8_E5M2:
        bits = narrow(value, 5, 10 if kind == FLOAT else 2, True)
    elif kind == BFLOAT:
        bits = narrow(value, 8, 7, True)
    else:
        bits = narrow(value, 4, 3, False)
    if bits < 0:
        raise Refusal("overflow")
    store(out, Field(0, size), bits)
    return 0


cdef double integer_as_double(object number, uint32_t size) except? -1:
    cdef double value
    try:
        value = number
    except OverflowError:
        raise Refusal("overflow") from None
    if size == 8 or fabs(value) < 2.0 ** 53:
        return value
    # Rounding twice could land on the wrong neighbour. An odd last bit remembers what was cut off.
    whole = abs(number)
    cut = whole.bit_length() - 53
    return copysign(ldexp((whole >> cut) | (whole % ((<object>1) << cut) != 0), cut), value)


cdef int pack_number(Element element, object value, Category category, char* out) except -1:
    cdef Element own
    cdef uint32_t size = element.size // 2 if element.kind == COMPLEX else element.size
    cdef int kind = FLOAT if element.kind == COMPLEX else element.kind
    cdef double real, imaginary = 0
    scalar_element(value, category, &own)
    if category == CTYPES_SCALAR and own.kind != OPAQUE:
        value = 0 if value.value is None else value.value
    if is_integer(own.kind):
        if category == NUMPY_SCALAR:
            value = int(value)
        if is_integer(element.kind):
            return pack_integer(element, value, out)
        real = integer_as_double(value, size)
    elif is_integer(element.kind):
        raise Refusal("not a value")
    elif is_real(own.kind):
        real = value
    elif own.kind == COMPLEX and element.kind == COMPLEX:
        real, imaginary = value.real, value.imag
    elif isinstance(value, LONG_FLOATS if element.kind == COMPLEX else numpy.longdouble):
        real, imaginary = value.real, value.imag
        if (isinf(real) and numpy.isfinite(value.real)) or (isinf(imaginary) and numpy.isfinite(value.imag)):
            raise Refusal("overflow")
    else:
        raise Refusal("not a value")
    if element.kind == COMPLEX:
        pack_real(kind, size, imaginary, out + size)
    return pack_real(kind, size, real, out)


cdef int copy_bytes(bytes data, uint32_t size, char* out) except -1:
    if <size_t>len(data) != size:
        raise Refusal("size", len(data))
    memcpy(out, <const char*>data, size)
    return 0


cdef int pack_lanes(Element element, object values, char* out) except -1:
    cdef Element lane = Element(element.size // element.lanes, 0, element.lane_kind, OPAQUE)
    items = tuple(values)
    if len(items) != element.lanes:
        raise Refusal("length", len(items))
    for item in items:
        pack_number(lane, item, classify(item).category, out)
        out += lane.size
    return 0


cdef int pack_raw(Element element, object value, Category category, char* out) except -1:
    """For a type whose inside we cannot see: the value's own bytes, of which there must be enough."""
    cdef Element own
    cdef uint32_t size = element.size
    if category == NUMPY or category == NUMPY_SCALAR:
        read_dtype(value.dtype, &own)
        if category == NUMPY and own.kind != RECORD:
            raise Refusal("not a value")
        return copy_bytes(value.tobytes(), size, out)
    if isinstance(value, CTYPES_DATA):
        if isinstance(value, ctypes.BigEndianStructure):
            raise Refusal("byte order", "big-endian")
        return copy_bytes(bytes(value), size, out)
    scalar_element(value, category, &own)
    # cuda.core passes a Python int as 8 bytes, which also serves a narrower integer of unknown type.
    if own.kind == INT and (size == 8 or (element.kind == OPAQUE and size in (1, 2, 4))):
        return pack_integer(Element(size, 0, INT if value < 0 else UINT, OPAQUE), value, out)
    if own.kind != OPAQUE:
        if own.size != size:
            raise Refusal("size", own.size)
        return pack_number(own, value, category, out)
    data = core_bytes(value)
    if data is None:
        raise Refusal("not a value")
    return copy_bytes(data, size, out)


cdef object as_record(object structure):
    try:
        return numpy.frombuffer(bytes(structure), numpy.dtype(type(structure)))[0]
    except (TypeError, ValueError, NotImplementedError):  # NumPy has no bit fields and no pointers.
        raise Refusal("not a value") from None


cdef int pack_vector(Element element, object value, Category category, char* out) except -1:
    """A vector type's fields are known, so it takes numbers and never raw bytes."""
    cdef Element own
    if category == SEQUENCE or isinstance(value, ctypes.Array):
        return pack_lanes(element, value, out)
    if category == NUMPY and value.ndim == 1 and not value.dtype.names:
        return pack_lanes(element, value, out)
    if isinstance(value, ctypes.Structure):
        value, category = as_record(value), NUMPY_SCALAR
    elif category == NUMPY and value.dtype.names and value.size == 1:
        value, category = value.flat[0], NUMPY_SCALAR
    scalar_element(value, category, &own)
    if own.kind == COMPLEX and element.lanes == 2 and element.lane_kind == FLOAT:
        return pack_number(Element(element.size, 0, COMPLEX, OPAQUE), value, category, out)
    if own.kind == RECORD and own.lanes:
        return pack_lanes(element, numpy.frombuffer(value.tobytes(), value.dtype[0].base), out)
    raise Refusal("not a value")


cdef int pack_address(const Parameter* parameter, object value, Category category, char* out) except -1:
    cdef Element own
    cdef size_t address = 0
    scalar_element(value, category, &own)
    if own.kind == INT or own.kind == UINT:
        pack_number(Element(8, 0, UINT, OPAQUE), value, category, <char*>&address)
    elif isinstance(value, ctypes._Pointer):
        copy_bytes(bytes(value), 8, <char*>&address)
    elif category != NONE:
        raise Refusal("not an array")
    if address & (parameter.alignment - 1):
        raise Refusal("alignment", address)
    memcpy(out, &address, 8)
    return 0


cdef int pack_value(const Parameter* parameter, object value, Category category, char* out) except -1:
    if category == PYTHON_FLOAT and parameter.form == VALUE and parameter.element.kind == FLOAT:
        return pack_real(FLOAT, parameter.element.size, value, out)
    if parameter.form == MDSPAN:
        raise Refusal("not an array")
    if parameter.form == POINTER or (category == NONE and parameter.takes_array):
        return pack_address(parameter, value, category, out)
    if parameter.element.lanes:
        return pack_vector(parameter.element, value, category, out)
    if parameter.form == UNKNOWN or parameter.element.kind == RECORD:
        return pack_raw(parameter.element, value, category, out)
    if category == OTHER or category == CORE_BUFFER:
        # Some of cuda.core's objects stand for a handle, which C++ declares as a 64-bit integer.
        data = core_bytes(value)
        if data is not None and is_integer(parameter.element.kind):
            return copy_bytes(data, parameter.size, out)
    return pack_number(parameter.element, value, category, out)
