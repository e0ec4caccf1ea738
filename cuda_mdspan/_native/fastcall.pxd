"""Python's vectorcall protocol, by which a call with *args needs no tuple. Cython always makes one."""

from cpython.object cimport PyObject

cdef extern from *:
    """
    /* A built-in function lives as long as its module, and so do its definition and its text. */
    static inline PyObject *fast_function(
        const char *name, const char *text, void *body, PyObject *module) {
        PyMethodDef *definition = new PyMethodDef{
            strdup(name), (PyCFunction)body, METH_FASTCALL | METH_KEYWORDS, strdup(text)};
        return PyCFunction_NewEx(definition, NULL, module);
    }
    static inline void allow_vectorcall(PyObject *sample, vectorcallfunc *field) {
        Py_TYPE(sample)->tp_vectorcall_offset = (char *)field - (char *)sample;
        Py_TYPE(sample)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    """
    ctypedef void* Vectorcall "vectorcallfunc"
    object PyObject_Vectorcall(object function, PyObject** args, size_t count, PyObject* keywords)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count) noexcept
    object fast_function(const char* name, const char* text, void* body, object module)
    # Instances of the type of `sample` are called through that field, where it is not null.
    void allow_vectorcall(object sample, Vectorcall* field) noexcept
