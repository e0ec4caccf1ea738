"""Lets torch's dynamo see Python functions where Python itself runs native ones.

dynamo looks a special method up in the type's dictionary, and Python goes by the type's slot.
"""

cdef extern from *:
    """
    static int set_in_dictionary(PyObject *cls, PyObject *name, PyObject *value) {
        int status = PyDict_SetItem(((PyTypeObject *)cls)->tp_dict, name, value);
        PyType_Modified((PyTypeObject *)cls);
        return status;
    }
    #define mark_as_method(cls) (((PyTypeObject *)(cls))->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR)
    """
    int set_in_dictionary(object cls, object name, object value) except -1
    void mark_as_method(object cls) noexcept


def show_to_dynamo(type cls not None, str name not None, value):
    """Sets an attribute of a class, and leaves its slots alone."""
    set_in_dictionary(cls, sys.intern(name), value)


cdef class NativeFunction:
    """Calls a native function. dynamo would not look into that, but it does look into this `__call__`."""

    cdef object function
    cdef Vectorcall vectorcall
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, function):
        self.function, self.vectorcall = function, <Vectorcall>call_function
        allow_vectorcall(self, &self.vectorcall)

    def __call__(self, /, *args, **keywords):
        return self.function(*args, **keywords)

    def __reduce__(self):
        return self.function.__name__

    def __repr__(self):
        return repr(self.function)


@cython.final
cdef class NativeMethod(NativeFunction):
    """Stands for a native method in its class. dynamo looks into this `__get__`."""

    def __get__(self, instance, owner):
        return self.function.__get__(instance, owner)


mark_as_method(NativeMethod)


cdef object call_function(NativeFunction self, PyObject** args, size_t flagged_count, PyObject* keywords):
    cdef Borrowed function = <Borrowed>self.function
    return call_directly(<object>function, args, flagged_count, keywords)
