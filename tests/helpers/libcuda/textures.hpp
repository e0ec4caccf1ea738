// CUDA arrays, textures and surfaces.
#pragma once

#include "memory.hpp"

struct CUarray_st {
  CUDA_ARRAY3D_DESCRIPTOR shape;
  CUcontext context;
  size_t row_bytes, height, depth;
  std::string bytes;
  bool is_destroyed = false;
};

struct TextureObject {
  CUarray array;
  CUDA_TEXTURE_DESC sampling;
};

// As in the real driver, each context counts its own handles.
inline auto& textures = *new std::map<std::pair<CUcontext, CUtexObject>, TextureObject>;

CUresult cuArray3DCreate(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  ENTER_CONTEXT;
  static const std::map<CUarray_format, size_t> sizes = {
      {CU_AD_FORMAT_UNSIGNED_INT8, 1},  {CU_AD_FORMAT_SIGNED_INT8, 1},  {CU_AD_FORMAT_HALF, 2},
      {CU_AD_FORMAT_UNSIGNED_INT16, 2}, {CU_AD_FORMAT_SIGNED_INT16, 2}, {CU_AD_FORMAT_FLOAT, 4},
      {CU_AD_FORMAT_UNSIGNED_INT32, 4}, {CU_AD_FORMAT_SIGNED_INT32, 4}};
  REQUIRE(sizes.count(shape->Format) && shape->Width && (shape->Height || !shape->Depth), INVALID_VALUE);
  const size_t row = shape->Width * shape->NumChannels * sizes.at(shape->Format);
  const size_t height = shape->Height ? shape->Height : 1, depth = shape->Depth ? shape->Depth : 1;
  return put(array, new CUarray_st{*shape, outermost(current()), row, height, depth,
                                   std::string(row * height * depth, '\xff')});
}

CUresult cuArrayDestroy(CUarray array) {
  ENTER;
  return put(&array->is_destroyed, true);
}

// Only whole arrays, to and from contiguous memory. Pageable memory is treated as in cuMemcpyAsync.
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
  ENTER_STREAM(stream);
  const bool is_in = copy->dstMemoryType == CU_MEMORYTYPE_ARRAY;
  const CUarray array = is_in ? copy->dstArray : copy->srcArray;
  const bool is_host = (is_in ? copy->srcMemoryType : copy->dstMemoryType) == CU_MEMORYTYPE_HOST;
  const CUdeviceptr other = is_host ? CUdeviceptr(is_in ? copy->srcHost : copy->dstHost)
                            : is_in ? copy->srcDevice
                                    : copy->dstDevice;
  const size_t size = array->bytes.size();
  REQUIRE(!array->is_destroyed && array->context == outermost(stream->context), INVALID_HANDLE);
  REQUIRE(copy->WidthInBytes == array->row_bytes && copy->Height == array->height &&
              copy->Depth == array->depth && (is_in ? copy->srcPitch : copy->dstPitch) == array->row_bytes,
          INVALID_VALUE);
  const auto found = find_allocation(other);
  REQUIRE(is_host || (found && other + size <= found->first + found->second.size), INVALID_VALUE);
  const auto memory = reinterpret_cast<char*>(other);
  const auto early = is_in && !found ? std::make_shared<std::string>(memory, size) : nullptr;
  enqueue(stream, [=] {
    char* own = array->bytes.data();
    std::memcpy(is_in ? own : memory, !is_in ? own : early ? early->data() : memory, size);
    return true;
  });
  return is_in || found ? CUDA_SUCCESS : wait_for(lock, end_of(stream));
}

CUresult cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource,
                           const CUDA_TEXTURE_DESC* sampling, const CUDA_RESOURCE_VIEW_DESC*) {
  ENTER_CONTEXT;
  static std::map<CUcontext, CUtexObject> last;
  const CUcontext context = outermost(current());
  REQUIRE(resource->resType == CU_RESOURCE_TYPE_ARRAY, NOT_SUPPORTED);
  REQUIRE(resource->res.array.hArray->context == context, INVALID_HANDLE);
  textures[{context, ++last[context]}] = {resource->res.array.hArray, *sampling};
  return put(handle, last[context]);
}

CUresult cuTexObjectDestroy(CUtexObject handle) {
  ENTER_CONTEXT;
  REQUIRE(textures.erase({outermost(current()), handle}), INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuSurfObjectCreate(CUsurfObject* handle, const CUDA_RESOURCE_DESC* resource) {
  const CUDA_TEXTURE_DESC none = {};
  return cuTexObjectCreate(handle, resource, &none, nullptr);
}

CUresult cuSurfObjectDestroy(CUsurfObject handle) { return cuTexObjectDestroy(handle); }

// A texture as JSON, which is null once it or its array has been destroyed.
extern "C" const char* stand_in_texture(CUdevice device, CUtexObject handle) {
  static std::string text;
  std::unique_lock lock(driver.mutex);
  const auto found = textures.find({driver.primary[device], handle});
  if (found == textures.end() || found->second.array->is_destroyed)
    return "null";
  const auto& [array, sampling] = found->second;
  text = "{";
  for (auto [key, value] : std::map<std::string, size_t>{{"width", array->shape.Width},
                                                         {"height", array->shape.Height},
                                                         {"depth", array->shape.Depth},
                                                         {"channels", array->shape.NumChannels},
                                                         {"format", array->shape.Format},
                                                         {"address", sampling.addressMode[0]},
                                                         {"filter", sampling.filterMode},
                                                         {"flags", sampling.flags},
                                                         {"data", size_t(array->bytes.data())}})
    text += '"' + key + "\": " + std::to_string(value) + ",";
  text.back() = '}';
  return text.c_str();
}
