// The library: finding its entry points, its errors, and the controls that stand_in.py uses.
#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "launches.hpp"
#include "libraries.hpp"
#include "memory.hpp"
#include "streams.hpp"
#include "textures.hpp"

// cuda.bindings asks for every entry point. Each that is missing gets a function that says its name.
static std::vector<std::string> missing_names;

template <size_t Index>
static CUresult missing() {
  std::fprintf(stderr, "The stand-in driver has no %s.\n", missing_names[Index].c_str());
  return CUDA_ERROR_NOT_SUPPORTED;
}

template <size_t... Indices>
static void* missing(const char* name, std::index_sequence<Indices...>) {
  static CUresult (*const functions[])() = {missing<Indices>...};
  std::unique_lock lock(driver.mutex);
  const size_t index = std::find(missing_names.begin(), missing_names.end(), name) - missing_names.begin();
  if (index == missing_names.size())
    missing_names.push_back(name);
  return index < sizeof...(Indices) ? reinterpret_cast<void*>(functions[index]) : nullptr;
}

// Each name stands for its newest version, but for those whose older one is declared too. What cuda.h does
// not declare gets a mangled name and is not found, so CUDA 12's header makes a driver for CUDA 12.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  static const std::map<std::string, int> second_version_since = {{"cuCtxGetDevice", 13000},
                                                                  {"cuCtxSynchronize", 13000},
                                                                  {"cuStreamGetCtx", 12050},
                                                                  {"cuStreamGetCaptureInfo", 12030}};
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const bool wants_first = second_version_since.count(name) && version < second_version_since.at(name);
  *function = nullptr;
  for (const std::string suffix : {"", "_v2", "_v3", "_v4"})
    if (void* found = dlsym(self, (name + suffix).c_str()); found && !(*function && wants_first))
      *function = found;
  int own_version;
  cuDriverGetVersion(&own_version);
  if (own_version < 12030 && name == std::string("cuGraphConditionalHandleCreate"))
    *function = nullptr;
  else if (!*function)
    *function = missing(name, std::make_index_sequence<800>());
  return put(status, CU_GET_PROC_ADDRESS_SUCCESS);
}

// NVRTC asks for the driver's cache of compiled code, and does without it.
CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAME(error)                                                                                          \
  {                                                                                                          \
    CUDA_ERROR_##error, "CUDA_ERROR_" #error                                                                 \
  }
  static const std::map<CUresult, const char*> names = {
      {CUDA_SUCCESS, "CUDA_SUCCESS"},
      NAME(INVALID_VALUE),
      NAME(OUT_OF_MEMORY),
      NAME(NOT_INITIALIZED),
      NAME(INVALID_DEVICE),
      NAME(INVALID_IMAGE),
      NAME(INVALID_CONTEXT),
      NAME(INVALID_HANDLE),
      NAME(ILLEGAL_STATE),
      NAME(NOT_FOUND),
      NAME(NOT_READY),
      NAME(ILLEGAL_ADDRESS),
      NAME(NOT_SUPPORTED),
      NAME(STREAM_CAPTURE_UNSUPPORTED),
      NAME(STREAM_CAPTURE_ISOLATION),
      NAME(STREAM_CAPTURE_IMPLICIT),
      NAME(CAPTURED_EVENT),
      NAME(EXTERNAL_DEVICE),
#if CUDA_VERSION >= 12080
      NAME(CONTAINED),
      NAME(TENSOR_MEMORY_LEAK),
#endif
  };
  return put(name, names.count(error) ? names.at(error) : "CUDA_ERROR_UNKNOWN");
}

CUresult cuGetErrorString(CUresult, const char** text) {
  return put(text, "an error of the stand-in driver");
}

extern "C" {

// The launches that have run since the last call, as lines of JSON.
const char* stand_in_take_log() {
  static std::string taken;
  std::unique_lock lock(driver.mutex);
  taken = std::exchange(driver.log, "");
  return taken.c_str();
}

void stand_in_set_attribute(CUdevice device, CUdevice_attribute attribute, int value) {
  std::unique_lock lock(driver.mutex);
  driver.attributes[device][attribute] = value;
}

void stand_in_fault(CUresult error) {
  std::unique_lock lock(driver.mutex);
  driver.fault = error;
}

// Nothing more runs in the stream until the result is given to stand_in_open.
bool* stand_in_close(CUstream stream) {
  std::unique_lock lock(driver.mutex);
  const auto is_open = new bool(false);
  resolve(stream);
  enqueue(stream, [=] { return *is_open; });
  return is_open;
}

void stand_in_open(bool* is_open) {
  std::unique_lock lock(driver.mutex);
  *is_open = true;
  run_queues();
}

bool stand_in_is_loaded(CUlibrary library) {
  std::unique_lock lock(driver.mutex);
  return !library->is_unloaded;
}

size_t stand_in_device_bytes() {
  std::unique_lock lock(driver.mutex);
  size_t total = 0;
  for (auto [_, allocation] : driver.allocations)
    total += allocation.type == CU_MEMORYTYPE_DEVICE ? allocation.size : 0;
  return total;
}
}
