"""Reads the fields of cuda.core's objects through descriptors that are looked up once."""

cdef extern from *:
    """
    static inline PyObject *read_field(PyObject *field, PyObject *owner) {
        return Py_TYPE(field)->tp_descr_get(field, owner, (PyObject *)Py_TYPE(owner));
    }
    """
    object read_field(object field, object owner)


cdef inline object find_field(object cls, str name):
    """What `read_field` needs to read the attribute `name` of an instance of `cls`."""
    import operator
    import types

    field = getattr(cls, name, None)
    return field if isinstance(field, types.GetSetDescriptorType) else property(operator.attrgetter(name))
