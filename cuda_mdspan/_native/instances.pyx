"""Finds the instantiation of a template that a call's arguments ask for."""

cimport cython
from cython.operator cimport dereference
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int64_t, uint8_t
from libc.string cimport memset

from cuda_mdspan._native.array cimport (
    DISTINCT, OPAQUE, UINT, Array, Element, byte_distance, count_elements, find_gap, find_overlap, from_element,
    snapshot)
from cuda_mdspan._native.call cimport Argument, Call
from cuda_mdspan._native.categories cimport NUMPY_SCALAR, PYTHON_INT
from cuda_mdspan._native.function cimport Function
from cuda_mdspan._native.pack_value cimport scalar_element
from cuda_mdspan._native.producers cimport READ

from cuda_mdspan._model import traits as _traits
from cuda_mdspan._model.refusals import Refusal

# `_traits.Sort`
cdef enum:
    ARRAY = 0
    PYTHON_NUMBER = 1
    TYPED_NUMBER = 2
    OTHER = 3

cdef struct Traits:
    Element element
    uint8_t sort, rank, c_contiguous, f_contiguous, fits_int32, writable


cdef void array_traits(const Array* array, Traits* traits) noexcept:
    cdef int64_t count = count_elements(array, array.rank), distance = 0
    cdef int64_t right = array.element.size, left = right
    cdef int axis
    traits.sort, traits.element, traits.rank = ARRAY, array.element, array.rank
    traits.c_contiguous = count == 0 or find_gap(array, array.rank, &right, False) < 0
    traits.f_contiguous = count == 0 or find_gap(array, array.rank, &left, True) < 0
    traits.writable = not array.readonly
    if not (traits.c_contiguous or traits.f_contiguous):
        distance = byte_distance(array, array.rank)
        traits.writable = traits.writable and distance >= 0 and find_overlap(array) == DISTINCT
    traits.fits_int32 = 0 <= count <= INT32_MAX and 0 <= distance <= <int64_t>INT32_MAX * array.element.size
    for axis in range(array.rank):
        traits.fits_int32 &= array.shape[axis] <= INT32_MAX


cdef int find_traits(const Argument* argument, object value, Traits* traits) except -1:
    memset(traits, 0, sizeof(Traits))
    if argument.outcome == READ:
        array_traits(&argument.array, traits)
        return 0
    scalar_element(value, argument.category, &traits.element)
    if traits.element.kind == OPAQUE:
        traits.sort = OTHER
    else:
        traits.sort = PYTHON_NUMBER if argument.category < NUMPY_SCALAR else TYPED_NUMBER
    if argument.category == PYTHON_INT:
        if INT32_MIN <= value <= INT32_MAX:
            traits.element.size = 4
        elif not INT64_MIN <= value <= INT64_MAX:
            traits.element.kind = UINT
    return 0


cdef object describe(const Argument* argument, object value, bint with_shape):
    cdef Traits traits
    find_traits(argument, value, &traits)
    return _traits.Traits(
        _traits.Sort(traits.sort), from_element(traits.element), traits.rank, bool(traits.c_contiguous),
        bool(traits.f_contiguous), bool(traits.fits_int32), bool(traits.writable),
        snapshot(&argument.array).shape if with_shape and traits.sort == ARRAY else None)


@cython.final
cdef class Instances:
    """`instantiate` maps a tuple of Traits to a Function. `needs_shape` has a flag for each argument."""

    def __init__(self, instantiate, needs_shape):
        self.instantiate, self.needs_shape, self.functions = instantiate, bytes(needs_shape), []

    cdef bint wants_shape(self, int index) noexcept:
        return index < len(self.needs_shape) and self.needs_shape[index]

    cdef Function find(self, Call call):
        cdef const Argument* argument
        cdef Traits* traits
        cdef int index = 0
        call.key.resize(call.count * sizeof(Traits))
        try:
            for index in range(call.count):
                argument, traits = &call.arguments[index], <Traits*>call.key.data() + index
                find_traits(argument, <object>call.values.items[index], traits)
                if self.wants_shape(index):
                    call.key.append(<char*>argument.array.shape, traits.rank * sizeof(int64_t))
        except Refusal as refusal:
            call.refuse(index, refusal)
        if self.latest is not None and call.key == self.latest_key:
            return self.latest
        found = self.by_key.find(call.key)
        if found != self.by_key.end():
            self.latest_key = call.key
            self.latest = <Function>self.functions[dereference(found).second]
            return self.latest
        cdef Function function = self.instantiate(tuple([
            describe(&call.arguments[index], <object>call.values.items[index], self.wants_shape(index))
            for index in range(call.count)]))
        self.functions.append(function)
        self.by_key[call.key] = len(self.functions) - 1
        return function
