"""Classifies each Python type once."""

from cpython.object cimport PyTypeObject
from libc.string cimport memset

from cuda_mdspan._native.dlpack cimport find_exchange_api

import ctypes
import sys

import numpy
from cuda.core import Buffer
from cuda.core.utils import StridedMemoryView

# The types in the table are kept alive, so that no other can take the address of one.
cdef list kept_types = []


cdef object library_class(str module, str name):
    """A library's class if the user has imported that library, and else one with no subclasses."""
    return getattr(sys.modules.get(module), name, ())


cdef Category categorize(object cls) except *:
    if issubclass(cls, numpy.generic):
        return NUMPY_SCALAR
    for base, category in (
        (type(None), NONE),
        (bool, PYTHON_BOOL),
        (int, PYTHON_INT),
        (float, PYTHON_FLOAT),
        (complex, PYTHON_COMPLEX),
        ((ctypes._SimpleCData, ctypes._Pointer), CTYPES_SCALAR),
        ((tuple, list), SEQUENCE),
        (library_class("numpy.ma", "MaskedArray"), MASKED),
        (numpy.ndarray, NUMPY),
        (library_class("torch", "Tensor"), TORCH),
        (StridedMemoryView, CORE_VIEW),
        (Buffer, CORE_BUFFER),
        (library_class("jax", "Array"), JAX),
    ):
        if issubclass(cls, base):
            return category
    cupy_array = library_class("cupy", "ndarray")
    if issubclass(cls, cupy_array) and cls.__cuda_array_interface__ is cupy_array.__cuda_array_interface__:
        return CUPY
    if (cls.__module__ or "").startswith("jaxlib"):
        return JAX
    return EXCHANGE if find_exchange_api(cls) != NULL else OTHER


cdef Producer meet(object cls) except *:
    global kept_types
    cdef Producer producer = Producer(categorize(cls), NULL)
    cdef size_t slot = <size_t><PyTypeObject*>cls % TYPE_SLOTS
    if producer.category == TORCH or producer.category == EXCHANGE:
        producer.api = find_exchange_api(cls)
    if len(kept_types) >= TYPE_SLOTS // 2:
        fresh = []
        memset(known_types, 0, TYPE_SLOTS * sizeof(KnownType))
        kept_types = fresh
    kept_types.append(cls)
    while known_types[slot].cls != NULL:
        slot = (slot + 1) % TYPE_SLOTS
    known_types[slot] = KnownType(<PyTypeObject*>cls, producer)
    return producer
