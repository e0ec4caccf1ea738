// Follows variant.cuh, and lets views compute their offsets in 32 bits.
//
// Each mapping tests whether its own offsets fit, so this is right for any view that a kernel makes. The
// variant assumes the same test of its parameters, and so the optimiser removes it.
#pragma once

namespace cuda_mdspan::detail {

template <class, class>
struct narrow_offsets;

template <class Mapping>
struct narrow_offsets<Mapping, void> {
  static constexpr unsigned rank = Mapping::extents_type::rank();
  static constexpr bool value = rank > 1 && sizeof(typename Mapping::index_type) == 8;

  template <unsigned Axis = 0>
  static __device__ __forceinline__ bool fit(const Mapping& mapping, float bound = 0) {
    if constexpr (Axis == rank) {
      return detail::fits_int(bound);
    } else {
      return fit<Axis + 1>(mapping,
                           detail::add_axis(bound, mapping.extents().extent(Axis), mapping.stride(Axis)));
    }
  }
};

} // namespace cuda_mdspan::detail
