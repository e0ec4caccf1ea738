// The least that a launch from Python can cost: one C function that hands ready bytes to the driver.
#include <Python.h>
#include <dlfcn.h>

namespace {

struct launch_config {
  unsigned grid[3], block[3], shared;
  void *stream, *attributes;
  unsigned attribute_count;
};

struct prepared {
  launch_config config{{1, 1, 1}, {32, 1, 1}, 0, nullptr, nullptr, 0};
  void* function;
  void* parameters[64];
};

int (*launch_kernel)(const launch_config*, void*, void**, void**);

PyObject* launch(PyObject* self, PyObject* const*, Py_ssize_t) {
  auto* ready = reinterpret_cast<prepared*>(PyBytes_AS_STRING(self));
  if (const int status = launch_kernel(&ready->config, ready->function, ready->parameters, nullptr)) {
    return PyErr_Format(PyExc_RuntimeError, "cuLaunchKernelEx gave %d", status);
  }
  Py_RETURN_NONE;
}

PyMethodDef launch_method{"launch", reinterpret_cast<PyCFunction>(launch), METH_FASTCALL, nullptr};

// prepare(function, stream, packed) gives a function that launches. The caller keeps the tuple of bytes
// alive.
PyObject* prepare(PyObject*, PyObject* args) {
  prepared ready;
  PyObject* packed;
  if (!PyArg_ParseTuple(args, "KKO!", &ready.function, &ready.config.stream, &PyTuple_Type, &packed)) {
    return nullptr;
  }
  for (Py_ssize_t i = 0; i < PyTuple_Size(packed); ++i) {
    ready.parameters[i] = PyBytes_AsString(PyTuple_GetItem(packed, i));
  }
  PyObject* self = PyBytes_FromStringAndSize(reinterpret_cast<char*>(&ready), sizeof ready);
  PyObject* function = self ? PyCFunction_New(&launch_method, self) : nullptr;
  Py_XDECREF(self);
  return function;
}

PyMethodDef methods[]{{"prepare", prepare, METH_VARARGS, nullptr}, {}};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "floor", nullptr, -1, methods};

} // namespace

PyMODINIT_FUNC PyInit_floor() {
  launch_kernel =
      reinterpret_cast<decltype(launch_kernel)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx"));
  return PyModule_Create(&definition);
}
