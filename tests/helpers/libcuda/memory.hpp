// Allocations, pools and copies.
#pragma once

#include "devices.hpp"

struct CUmemPoolHandle_st {
  int device;
};

// The allocation that holds an address, with its start.
inline const std::pair<const CUdeviceptr, Allocation>* find_allocation(CUdeviceptr address) {
  auto found = driver.allocations.upper_bound(address);
  if (found == driver.allocations.begin())
    return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
}

inline bool release(CUdeviceptr address) {
  if (driver.allocations.erase(address))
    std::free(reinterpret_cast<void*>(address));
  return true;
}

inline bool has_pools(int device) { return attribute_of(device, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  ENTER_CONTEXT;
  REQUIRE(size, INVALID_VALUE);
  return allocate(address, {size, current()->device, CU_MEMORYTYPE_DEVICE, false});
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned) {
  ENTER_CONTEXT;
  return allocate(address, {size, current()->device, CU_MEMORYTYPE_DEVICE, true});
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  ENTER_CONTEXT;
  return allocate(reinterpret_cast<CUdeviceptr*>(address),
                  {size, current()->device, CU_MEMORYTYPE_HOST, false});
}

CUresult cuMemAllocHost(void** address, size_t size) { return cuMemHostAlloc(address, size, 0); }

CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  REQUIRE(driver.allocations.count(address), INVALID_VALUE);
  synchronize(lock, driver.primary[driver.allocations[address].device]);
  release(address);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* address) { return cuMemFree(CUdeviceptr(address)); }

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  ENTER;
  REQUIRE(has_pools(properties->location.id), NOT_SUPPORTED);
  return put(pool, new CUmemPoolHandle_st{properties->location.id});
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) {
  ENTER;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(pool, INVALID_VALUE);
  return allocate(address, {size, pool->device, CU_MEMORYTYPE_DEVICE, false});
}

// In a capture, the address means nothing to the driver until the graph runs.
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(has_pools(stream->context->device), NOT_SUPPORTED);
  const CUresult result = allocate(address, {size, stream->context->device, CU_MEMORYTYPE_DEVICE, false});
  if (stream->capture)
    driver.allocations.erase(*address);
  return result;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(has_pools(stream->context->device), NOT_SUPPORTED);
  REQUIRE(stream->capture || driver.allocations.count(address), INVALID_VALUE);
  return enqueue(stream, [=] { return release(address); });
}

// Pageable memory is read at once, and written before the call returns.
CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream) {
  ENTER_STREAM(stream);
  for (CUdeviceptr address : {target, source})
    if (auto found = find_allocation(address))
      REQUIRE(address + size <= found->first + found->second.size, INVALID_VALUE);
  const auto from = reinterpret_cast<const char*>(source);
  const auto early = find_allocation(source) ? nullptr : std::make_shared<std::string>(from, size);
  enqueue(stream, [=] {
    std::memmove(reinterpret_cast<void*>(target), early ? early->data() : from, size);
    return true;
  });
  return find_allocation(target) ? CUDA_SUCCESS : wait_for(lock, end_of(stream));
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t size, CUstream stream) {
  ENTER_STREAM(stream);
  const auto found = find_allocation(address);
  REQUIRE(found && address + size <= found->first + found->second.size, INVALID_VALUE);
  return enqueue(stream,
                 [=] { return std::memset(reinterpret_cast<void*>(address), byte, size) != nullptr; });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** results,
                                CUdeviceptr address) {
  ENTER;
  const auto found = find_allocation(address);
  const Allocation is = found ? found->second : Allocation{0, CU_DEVICE_INVALID, CUmemorytype(0), false};
  for (unsigned i = 0; i < count; ++i) {
    const auto give = [&](auto value) { std::memcpy(results[i], &value, sizeof value); };
    switch (attributes[i]) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      give(is.type);
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      give(is.is_managed);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      give(is.device);
      break;
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      give(found ? driver.primary[is.device] : nullptr);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      give(found ? found->first : 0);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      give(is.size);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      give(found ? address : 0);
      break;
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
    }
  }
  return CUDA_SUCCESS;
}
