// Makes every mdspan check its indices. It must come before anything else includes <cuda/std/mdspan>.
//
// CCCL's own assertions cannot serve as they are: they tell neither the index nor the extents, they miss
// x[i] in some layouts, and they reject ordinary slices in submdspan. So CCCL's mdspan is included here
// with its index test, and its call of the accessor, pointed at ours.
#pragma once

#define CUDA_MDSPAN_BOUNDS_CHECKS

#include <cuda/std/array>
#include <cuda/std/span>
#include <cuda/std/type_traits>
#include <cuda/std/version>

#include <cuda_mdspan/detail/bounds/faults.cuh>

#if CCCL_MAJOR_VERSION != 3
#error "Bounds checks rely on the inner workings of CCCL 3. Use that version, or pass check_bounds=False."
#endif

namespace cuda_mdspan::detail {

// Each target defines these two. A report ends the calling thread.
__device__ inline void report_fault(fault kind, unsigned rank, const long long* found,
                                    const long long* extents);
__device__ inline call_log& current_call_log();

template <class Extents>
__host__ __device__ void report(fault kind, const long long* found, const Extents& extents) {
  long long sizes[Extents::rank() + 1]{};
  for (unsigned r = 0; r != Extents::rank(); ++r) {
    sizes[r] = static_cast<long long>(extents.extent(r));
  }
  report_fault(kind, Extents::rank(), found, sizes);
}

template <class Extents, class... Indices>
__host__ __device__ constexpr bool check_index(const Extents& extents, Indices... indices) {
  static_assert(sizeof...(Indices) == Extents::rank(), "an mdspan takes one index for each axis");
  const long long found[]{static_cast<long long>(indices)..., 0};
  for (unsigned r = 0; r != Extents::rank(); ++r) {
    if (static_cast<unsigned long long>(found[r]) >= static_cast<unsigned long long>(extents.extent(r))) {
      report(fault::bad_index, found, extents);
    }
  }
  return true;
}

// A bad slice is reported as the index, along its axis, that it wrongly reaches.
template <class Extents>
__host__ __device__ constexpr void check_slice(const Extents& extents, unsigned axis, long long first,
                                               long long end, bool has_valid_step) {
  if (first < 0 || end < first || end > static_cast<long long>(extents.extent(axis)) || !has_valid_step) {
    long long found[Extents::rank()]{};
    found[axis] = first < 0 || end <= first ? first : end - 1;
    report(fault::bad_index, found, extents);
  }
}

template <class Mapping, class = void>
inline constexpr bool has_stride = false;
template <class Mapping>
inline constexpr bool has_stride<Mapping, decltype(void(cuda::std::declval<Mapping>().stride(0)))> = true;

// x[i] reaches the accessor with no index test, so there the index is worked out from the offset.
template <class Mapping, class Offset>
__host__ __device__ constexpr Offset checked_offset(const Mapping& mapping, Offset offset) {
  if constexpr (Mapping::extents_type::rank() == 1 && has_stride<Mapping>) {
    using index = typename Mapping::index_type;
    const long long stride = mapping.extents().extent(0) > 0 ? static_cast<long long>(mapping.stride(0)) : 0;
    if constexpr (Mapping::is_always_strided() || cuda::std::is_signed_v<index>) {
      const long long origin = stride != 0 ? static_cast<long long>(mapping(index{0})) : 0;
      const long long distance = static_cast<long long>(offset) - origin;
      check_index(mapping.extents(), stride != 0 ? distance / stride : 0);
    }
  }
  return offset;
}

} // namespace cuda_mdspan::detail

#undef _CCCL_ASSERT
#define _CCCL_ASSERT(condition, message) ((void)0)
#include <cuda/std/__mdspan/concepts.h>
#include <cuda/std/__mdspan/default_accessor.h>
#include <cuda/std/__mdspan/empty_base.h>
#include <cuda/std/__mdspan/extents.h>
#include <cuda/std/__mdspan/layout_left.h>
#include <cuda/std/__mdspan/layout_right.h>
#include <cuda/std/__mdspan/layout_stride.h>

// CCCL calls its index test as __mdspan_detail::__is_multidimensional_index_in(...). The replacement starts
// with a name from that namespace that is always true.
#undef _CCCL_ASSERT
#define _CCCL_ASSERT(condition, message) ((void)(condition))
#define __is_multidimensional_index_in(...)                                                                  \
  __all_convertible_to_index_type<int>&& ::cuda_mdspan::detail::check_index(__VA_ARGS__)
#define access(handle, ...) access(handle, ::cuda_mdspan::detail::checked_offset(mapping(), __VA_ARGS__))
#include <cuda/std/__mdspan/mdspan.h>
#undef access
#undef __is_multidimensional_index_in

#undef _CCCL_ASSERT
#define _CCCL_ASSERT(condition, message) ((void)0)
#include <cuda/std/mdspan>

// The rest of CCCL keeps its assertions. NVRTC 13.0 has no push_macro to restore them with.
#undef _CCCL_ASSERT
#ifdef __CUDA_ARCH__
#define _CCCL_ASSERT(condition, message) _CCCL_ASSERT_DEVICE(condition, message)
#else
#define _CCCL_ASSERT(condition, message) _CCCL_ASSERT_HOST(condition, message)
#endif

// The replacements go by names that are CCCL's own, so prove that both took: a failed check is no constant.
namespace cuda_mdspan::detail::self_test {

struct null_accessor {
  using element_type = int;
  using data_handle_type = int;
  using reference = int;
  using offset_policy = null_accessor;
  __host__ __device__ constexpr int access(int, cuda::std::size_t) const { return 0; }
};

template <cuda::std::size_t... Extents>
using array =
    cuda::std::mdspan<int, cuda::std::extents<int, Extents...>, cuda::std::layout_right, null_accessor>;

template <int Index, int = array<1>(0)[Index]>
__host__ __device__ constexpr bool subscript_passes(int) {
  return true;
}
template <int Index>
__host__ __device__ constexpr bool subscript_passes(long) {
  return false;
}

template <int Index, int = array<2, 1>(0)(0, Index)>
__host__ __device__ constexpr bool call_passes(int) {
  return true;
}
template <int Index>
__host__ __device__ constexpr bool call_passes(long) {
  return false;
}

static_assert(subscript_passes<0>(0) && !subscript_passes<1>(0) && call_passes<0>(0) && !call_passes<1>(0),
              "Bounds checks could not be added to cuda::std::mdspan: it was included before them, or this "
              "version of CCCL is not supported. Pass check_bounds=False to do without.");

} // namespace cuda_mdspan::detail::self_test
