from cpython.object cimport Py_TYPE, PyTypeObject

from cuda_mdspan._native.dlpack cimport ExchangeAPI

# What a Python type is to us.
cdef enum Category:
    NONE
    PYTHON_BOOL
    PYTHON_INT
    PYTHON_FLOAT
    PYTHON_COMPLEX
    NUMPY_SCALAR
    CTYPES_SCALAR
    SEQUENCE
    # The categories from here on are, or may be, arrays.
    CUPY
    TORCH
    EXCHANGE
    NUMPY
    MASKED
    CORE_VIEW
    CORE_BUFFER
    JAX
    OTHER

cdef struct Producer:
    Category category
    ExchangeAPI* api

cdef struct KnownType:
    PyTypeObject* cls
    Producer producer

cdef enum:
    TYPE_SLOTS = 1021

# A hash table with linear probing, which always has empty slots.
cdef KnownType known_types[TYPE_SLOTS]

cdef Producer meet(object cls) except *


cdef inline Producer classify(object value) except *:
    cdef size_t slot = <size_t>Py_TYPE(value) % TYPE_SLOTS
    while known_types[slot].cls != Py_TYPE(value):
        if known_types[slot].cls == NULL:
            return meet(type(value))
        slot = (slot + 1) % TYPE_SLOTS
    return known_types[slot].producer
