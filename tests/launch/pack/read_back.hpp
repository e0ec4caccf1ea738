// Reads packed bytes as the declared type, and reports what a kernel would see. For test_packing.py.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

// The runtime's own headers need a toolkit, which a pip install does not have.
#define __host__
#define __device__
struct float3 {
  float x, y, z;
};
struct alignas(16) double2 {
  double x, y;
};

namespace read_back {

template <class T>
T from_bytes(const char* bytes) {
  alignas(T) char storage[sizeof(T)];
  std::memcpy(storage, bytes, sizeof(T));
  return *reinterpret_cast<T*>(storage);
}

template <class M, std::size_t... Axes>
std::int64_t address_at(const M& x, [[maybe_unused]] const std::int64_t* index,
                        std::index_sequence<Axes...>) {
  const auto offset = x.mapping()(static_cast<typename M::index_type>(index[Axes])...);
  return reinterpret_cast<std::int64_t>(x.data_handle() + offset);
}

// Writes the extents, the strides, and the address of each element in C order. Returns the type's size.
template <class M>
int mdspan(const char* bytes, std::int64_t* extents, std::int64_t* strides, std::int64_t* addresses) {
  const M x = from_bytes<M>(bytes);
  constexpr int rank = M::rank();
  std::int64_t count = 1, index[rank + 1] = {};
  if constexpr (rank > 0) {
    for (int axis = 0; axis < rank; ++axis) {
      count *= extents[axis] = x.extent(axis);
      strides[axis] = x.stride(axis);
    }
  }
  for (std::int64_t i = 0; addresses && i < count; ++i) {
    addresses[i] = address_at(x, index, std::make_index_sequence<rank>{});
    for (int axis = rank - 1; axis >= 0 && ++index[axis] == extents[axis]; --axis) {
      index[axis] = 0;
    }
  }
  return sizeof(M);
}

template <class S>
int span(const char* bytes, std::int64_t* extents, std::int64_t* strides, std::int64_t* addresses) {
  const S x = from_bytes<S>(bytes);
  extents[0] = x.size();
  strides[0] = 1;
  for (std::size_t i = 0; addresses && i < x.size(); ++i) {
    addresses[i] = reinterpret_cast<std::int64_t>(&x[i]);
  }
  return sizeof(S);
}

} // namespace read_back
