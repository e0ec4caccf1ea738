"""Finds the category of a value. Each Python type is examined once."""

cdef struct Producer:
    Category category
    ExchangeAPI* api

cdef struct KnownType:
    PyTypeObject* cls
    Producer producer

cdef enum:
    TYPE_BITS = 10
    TYPE_SLOTS = 1024

cdef object ENUM = enum.Enum
# A hash table with linear probing, which always has empty slots.
cdef KnownType known_types[TYPE_SLOTS]


cdef inline const Producer* classify(object value) except NULL:
    """Look up a value's type. The result points into the table, so it holds only until Python code has run."""
    cdef size_t slot = slot_of(Py_TYPE(value), TYPE_BITS)
    if likely(known_types[slot].cls == Py_TYPE(value)):
        return &known_types[slot].producer
    return look_further(value, slot)


cdef const Producer* look_further(object value, size_t slot) except NULL:
    while known_types[slot].cls != Py_TYPE(value):
        if known_types[slot].cls == NULL:
            return meet_type(type(value))
        slot = (slot + 1) % TYPE_SLOTS
    return &known_types[slot].producer

# A weak reference to each type in the table. When one dies the table is emptied, since another may get its address.
cdef list watched_types = []


def forget_types(reference=None):
    memset(known_types, 0, TYPE_SLOTS * sizeof(KnownType))
    watched_types.clear()


cdef Category categorize(object cls) except *:
    if issubclass(cls, numpy.generic):
        return NUMPY_SCALAR
    if cls is dict:
        return DICT
    for base, category in (
        (type(None), NONE),
        (Output, OUTPUT),
        (LeftOut, LEFT_OUT),
        (TextureBase, TEXTURE),
        (library_class("cuda.core.texture", "TextureObject"), CORE_TEXTURE),
        (library_class("cuda.core.texture", "SurfaceObject"), CORE_TEXTURE),
        (library_class("cupy.cuda.texture", "TextureObject"), CUPY_TEXTURE),
        (library_class("cupy.cuda.texture", "SurfaceObject"), CUPY_TEXTURE),
        (bool, PYTHON_BOOL),
        (int, PYTHON_INT),
        (float, PYTHON_FLOAT),
        (complex, PYTHON_COMPLEX),
        ((ctypes._SimpleCData, ctypes._Pointer), CTYPES_SCALAR),
        (libraries.TracedOutput, TORCH_TRACED),
        ((library_class("torch", "SymInt"), library_class("torch._subclasses", "FakeTensor")), TORCH_TRACED),
        (library_class("torch._subclasses.functional_tensor", "FunctionalTensor"), TORCH_TRACED),
        ((tuple, list), SEQUENCE),
        ((str, ENUM), NAME),
        (library_class("numpy.ma", "MaskedArray"), MASKED),
        (numpy.ndarray, NUMPY),
        (library_class("torch", "Tensor"), TORCH),
        (StridedMemoryView, CORE_VIEW),
        (Buffer, CORE_BUFFER),
        (library_class("cupy.cuda", "MemoryPointer"), CUPY_POINTER),
        (Abstract, ABSTRACT),
        (Fixed, FIXED),
        (library_class("jax.core", "Tracer"), JAX_TRACER),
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


cdef const Producer* meet_type(object cls) except NULL:
    cdef Producer producer = Producer(categorize(cls), NULL)
    cdef size_t slot = slot_of(<PyObject*>cls, TYPE_BITS)
    if producer.category == TORCH or producer.category == EXCHANGE:
        producer.api = find_exchange_api(cls)
    reference = weakref.ref(cls, forget_types)
    if len(watched_types) >= TYPE_SLOTS // 2:
        forget_types()
    watched_types.append(reference)
    while known_types[slot].cls != NULL:
        slot = (slot + 1) % TYPE_SLOTS
    known_types[slot] = KnownType(<PyTypeObject*>cls, producer)
    return &known_types[slot].producer
