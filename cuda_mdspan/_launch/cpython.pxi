"""What Cython does not offer of CPython: calls with no tuple, descriptors looked up once, and small ints."""

cdef extern from *:
    """
    /* A built-in function lives as long as its module, and so do its definition and its text. */
    static inline PyObject *fast_function(
        const char *name, const char *text, void *body, PyObject *self, PyObject *module) {
        PyMethodDef *definition = new PyMethodDef{
            strdup(name), (PyCFunction)body, METH_FASTCALL | METH_KEYWORDS, strdup(text)};
        return PyCFunction_NewEx(definition, self, module);
    }
    static inline void allow_vectorcall(PyObject *sample, vectorcallfunc *field) {
        Py_TYPE(sample)->tp_vectorcall_offset = (char *)field - (char *)sample;
        Py_TYPE(sample)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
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
    ctypedef void* Vectorcall "vectorcallfunc"
    object PyObject_Vectorcall(object function, PyObject** args, size_t count, PyObject* keywords)
    object PyVectorcall_Call(object function, tuple args, dict keywords)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count) noexcept
    object fast_function(const char* name, const char* text, void* body, object self, object module)
    # Instances of the type of `sample` are called through that field, where it is not null.
    void allow_vectorcall(object sample, Vectorcall* field) noexcept
    object read_field(object field, object owner)
    Py_ssize_t small_int(object value) noexcept


cdef object find_field(object cls, str name):
    """What `read_field` needs to read the attribute `name` of an instance of `cls`."""
    field = getattr(cls, name, None)
    return field if isinstance(field, types.GetSetDescriptorType) else property(operator.attrgetter(name))
