// The least that a launch from Python can cost: one C function that hands ready bytes to the driver.
#include <Python.h>
#include <dlfcn.h>

namespace {

struct launch_config {
  unsigned grid[3], block[3], shared;
  void *stream, *attributes;
  unsigned attribute_count;
};

int (*launch_kernel)(const launch_config*, void*, void**, void**);
launch_config config{{1, 1, 1}, {32, 1, 1}, 0, nullptr, nullptr, 0};
void* kernel;
void* parameters[64];

// prepare(kernel, stream, packed): the caller keeps the tuple of bytes alive.
PyObject* prepare(PyObject*, PyObject* args) {
  PyObject* packed;
  if (!PyArg_ParseTuple(args, "KKO!", &kernel, &config.stream, &PyTuple_Type, &packed)) {
    return nullptr;
  }
  for (Py_ssize_t i = 0; i < PyTuple_Size(packed); ++i) {
    parameters[i] = PyBytes_AsString(PyTuple_GetItem(packed, i));
  }
  Py_RETURN_NONE;
}

PyObject* launch(PyObject*, PyObject*) {
  if (const int status = launch_kernel(&config, kernel, parameters, nullptr)) {
    return PyErr_Format(PyExc_RuntimeError, "cuLaunchKernelEx gave %d", status);
  }
  Py_RETURN_NONE;
}

PyMethodDef methods[]{
    {"prepare", prepare, METH_VARARGS, nullptr}, {"launch", launch, METH_NOARGS, nullptr}, {}};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "floor", nullptr, -1, methods};

} // namespace

PyMODINIT_FUNC PyInit_floor() {
  launch_kernel =
      reinterpret_cast<decltype(launch_kernel)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernelEx"));
  return PyModule_Create(&definition);
}
