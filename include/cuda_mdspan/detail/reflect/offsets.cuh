// Finds where the handle, the extents and the strides lie among the bytes of an mdspan.
#pragma once

#include <cuda_mdspan/detail/reflect/traits.cuh>

namespace cuda_mdspan::detail::reflect {

struct field {
  long long offset, size;
};

struct axis {
  long long static_extent;
  field extent, stride;
};

// An accessor whose handle is an integer, since a pointer cannot be made from bytes at compile time.
template <class T>
struct stand_in {
  using element_type = T;
  using data_handle_type = unsigned long long;
  using reference = T&;
  using offset_policy = stand_in;
};

// An mdspan is made three times from marked bytes. What a getter then returns tells where it looked.
enum marking { low_bits, high_bits, ones };

template <class M>
__host__ __device__ constexpr M marked(marking how) {
  struct {
    unsigned char at[sizeof(M)];
  } bytes{};
  for (size_t i = 0; i < sizeof(M); ++i) {
    bytes.at[i] = how == low_bits ? i & 127 : how == high_bits ? i >> 7 : 1;
  }
  return __builtin_bit_cast(M, bytes);
}

__host__ __device__ constexpr field locate(unsigned long long low, unsigned long long high,
                                           unsigned long long filled) {
  field found{static_cast<long long>((low & 127) | (high & 127) << 7), 0};
  for (; filled != 0; filled >>= 8) {
    ++found.size;
  }
  return found;
}

template <class Mapping, class = void>
inline constexpr bool has_origin = false;
template <class Mapping>
inline constexpr bool has_origin<Mapping, void_t<decltype(declval<Mapping>().offset()),
                                                 decltype(declval<Mapping>().strides().stride(0))>> = true;

template <class Mapping, class = void>
inline constexpr bool stores_strides = false;
template <class Mapping>
inline constexpr bool stores_strides<Mapping, void_t<decltype(declval<Mapping>().stride(0))>> =
    !__is_constructible(Mapping, const typename Mapping::extents_type&);

template <size_t Rank>
struct fields {
  field handle, origin;
  axis axes[Rank + 1];
};

template <class M>
__host__ __device__ constexpr fields<M::rank()> find_fields() {
  using mapping = typename M::mapping_type;
  const M low = marked<M>(low_bits), high = marked<M>(high_bits), one = marked<M>(ones);
  const mapping &a = low.mapping(), &b = high.mapping(), &c = one.mapping();
  fields<M::rank()> found{locate(low.data_handle(), high.data_handle(), one.data_handle()), {}, {}};
  if constexpr (has_origin<mapping>) {
    found.origin = locate(a.offset(), b.offset(), c.offset());
  }
  if constexpr (M::rank() > 0) {
    for (size_t r = 0; r < M::rank(); ++r) {
      axis& here = found.axes[r];
      here.static_extent = static_cast<long long>(M::static_extent(r));
      if (M::static_extent(r) == dynamic_extent) {
        here.extent = locate(a.extents().extent(r), b.extents().extent(r), c.extents().extent(r));
      }
      if constexpr (has_origin<mapping>) {
        here.stride = locate(a.strides().stride(r), b.strides().stride(r), c.strides().stride(r));
      } else if constexpr (stores_strides<mapping>) {
        here.stride = locate(a.stride(r), b.stride(r), c.stride(r));
      }
    }
  }
  return found;
}

// A layout that cannot be taken apart gets a handle of size 0, and is refused by name.
template <class M, size_t Size, bool = __is_trivially_copyable(M) && sizeof(M) == Size, class = void>
inline constexpr fields<M::rank()> fields_of{};
template <class M, size_t Size>
inline constexpr fields<M::rank()>
    fields_of<M, Size, true, typename only_if<find_fields<M>().handle.size == 8>::type> = find_fields<M>();

template <class E>
__host__ __device__ constexpr fields<E::rank()> find_extents() {
  fields<E::rank()> found{};
  if constexpr (E::rank() > 0) {
    for (size_t r = 0; r < E::rank(); ++r) {
      found.axes[r].static_extent = static_cast<long long>(E::static_extent(r));
      if constexpr (E::rank_dynamic() > 0) {
        if (E::static_extent(r) == dynamic_extent) {
          found.axes[r].extent = locate(marked<E>(low_bits).extent(r), marked<E>(high_bits).extent(r),
                                        marked<E>(ones).extent(r));
        }
      }
    }
  }
  return found;
}

} // namespace cuda_mdspan::detail::reflect
