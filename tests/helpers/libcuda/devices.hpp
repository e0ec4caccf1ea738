// Devices and contexts.
#pragma once

#include <pthread.h>

#include <cstdio>

#include "state.hpp"

// An H100's. Any other attribute is 0.
inline const std::map<CUdevice_attribute, int> usual_attributes = {
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10},
    {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 1},
    {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
};

inline int attribute_of(CUdevice device, CUdevice_attribute attribute) {
  if (driver.attributes[device].count(attribute))
    return driver.attributes[device][attribute];
  return usual_attributes.count(attribute) ? usual_attributes.at(attribute) : 0;
}

inline CUcontext new_context(CUdevice device) {
  auto context = new CUctx_st{device, ++driver.last_id};
  context->legacy = new_stream(context, 0, 0);
  return context;
}

#define ENTER_DEVICE(device)                                                                                 \
  ENTER_QUERY;                                                                                               \
  REQUIRE(0 <= device && device < device_count, INVALID_DEVICE)

// A null context is the current one.
#define ENTER_GIVEN(context)                                                                                 \
  ENTER_QUERY;                                                                                               \
  REQUIRE(context || (context = current()), INVALID_CONTEXT)

CUresult cuInit(unsigned) {
  REQUIRE(!driver.is_forked, NOT_INITIALIZED);
  std::unique_lock lock(driver.mutex);
  if (!driver.is_started) {
    for (int device = 0; device < device_count; ++device)
      driver.primary[device] = new_context(device);
    pthread_atfork(nullptr, nullptr, [] { driver.is_forked = true; });
    driver.is_started = true;
  }
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  const char* chosen = std::getenv("STAND_IN_VERSION");
  return put(version, chosen ? std::atoi(chosen) : CUDA_VERSION);
}

CUresult cuDeviceGetCount(int* count) {
  ENTER_QUERY;
  return put(count, device_count);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER_DEVICE(ordinal);
  return put(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  ENTER_DEVICE(device);
  std::snprintf(name, size, "Stand-in %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTER_DEVICE(device);
  return put(value, attribute_of(device, attribute));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER_DEVICE(device);
  return driver.fault ? driver.fault : put(context, driver.primary[device]);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

extern "C" CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  ENTER_DEVICE(device);
  return put(context, context_stack.emplace_back(new_context(device)));
}

// A green context is its own CUcontext here, and has no resources.
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned) {
  ENTER_DEVICE(device);
  return put(green, CUgreenCtx(new CUctx_st{device, ++driver.last_id, driver.primary[device]}));
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) { return put(context, CUcontext(green)); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER_QUERY;
  return put(context, current());
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER_QUERY;
  if (current())
    context_stack.pop_back();
  if (context)
    context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER_QUERY;
  REQUIRE(context, INVALID_VALUE);
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  ENTER_QUERY;
  REQUIRE(current(), INVALID_CONTEXT);
  put(context, current());
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  ENTER_GIVEN(context);
  return put(device, context->device);
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  ENTER_GIVEN(context);
  return put(id, context->id);
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  ENTER_GIVEN(context);
  return synchronize(lock, context);
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER_CONTEXT;
  put(least, 0);
  return put(greatest, -5);
}
