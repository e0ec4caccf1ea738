#pragma once

#include <cuda_mdspan/detail/algorithms/reduce_all.cuh>
#include <cuda_mdspan/detail/algorithms/reduce_axes.cuh>

namespace cuda_mdspan {

/// Folds f(in(i...)...) into `out` with `op`, for every index.
///
/// `out` has rank 0, or the inputs' rank with extent 1 on the axes to reduce. Its values take part, and are
/// complete when the kernel has ended. Every thread of the launch must call this, with the same arrays. `op`
/// is associative and commutative, and `identity` leaves its other operand unchanged.
template <class Out, class Op, class F, class Lead, class... In>
CUDA_MDSPAN_INLINE void transform_reduce(const Out& out, Op op, typename Out::value_type identity, F f,
                                         const Lead& lead, const In&... in) {
  using T = typename Out::value_type;
  static_assert(
      Out::rank() == 0 || Out::rank() == Lead::rank(),
      "the output of a reduction has rank 0, or the inputs' rank with extent 1 on the reduced axes");
  static_assert((sizeof(T) == 4 || sizeof(T) == 8) && alignof(T) == sizeof(T),
                "the result of a reduction has 4 or 8 bytes, and is aligned to its size");
  namespace threshold = detail::threshold;
  detail::mark_shares<threshold::reduce_bytes_with_barriers>();
  detail::mark_fold(out.data_handle(), identity, op);
  const bool is_small = detail::are_small(out, lead, in...);
  detail::require_same_extents(lead, in...);
  const auto totals = detail::broadcast(out, lead, cuda::std::make_index_sequence<Out::rank()>{});
  if constexpr (Out::rank() > 0) {
    detail::require_same_extents(totals, lead);
  }
  const unsigned count = detail::count_for_grid(lead, is_small);
  if (count == 0) {
    return;
  }
  detail::subgrid grid(count, Out::rank() == 0 ? threshold::reduce_all_share : threshold::reduce_axes_share);
  if constexpr (Out::rank() == 0) {
    grid.thin_to(threshold::reduce_all_blocks);
  } else {
    grid.limit_to(detail::blocks_of_waves(detail::loops<T>::only_add() ? threshold::waves_of_sums : 1));
  }
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_reduction(grid, detail::count_indices(lead), totals, lead, in...);
#endif
  if (!grid.has_this_block()) {
    return;
  }
  if constexpr (Out::rank() == 0) {
    detail::reduce_all(grid, is_small, out, op, identity, f, lead, in...);
  } else {
    detail::reduce_axes(grid, is_small, totals, op, identity, f, cuda::std::index_sequence_for<Lead, In...>{},
                        lead, in...);
  }
}

} // namespace cuda_mdspan
