"""Reads the fields of cuda.core's objects through descriptors that are looked up once."""

cdef extern from *:
    """
    static inline PyObject *read_field(PyObject *field, PyObject *owner) {
        return Py_TYPE(field)->tp_descr_get(field, owner, (PyObject *)Py_TYPE(owner));
    }
    /* The value of an int of one digit, with no call where Python allows that, or else -1. */
    #if PY_VERSION_HEX >= 0x030C0000
    #define small_int(value) (PyLong_CheckExact(value) && PyUnstable_Long_IsCompact((PyLongObject *)(value)) \\
                              ? PyUnstable_Long_CompactValue((PyLongObject *)(value)) : -1)
    #else
    #define small_int(value) (-1)
    #endif
    """
    object read_field(object field, object owner)
    Py_ssize_t small_int(object value) noexcept


cdef inline object find_field(object cls, str name):
    """What `read_field` needs to read the attribute `name` of an instance of `cls`."""
    import operator
    import types

    field = getattr(cls, name, None)
    return field if isinstance(field, types.GetSetDescriptorType) else property(operator.attrgetter(name))
