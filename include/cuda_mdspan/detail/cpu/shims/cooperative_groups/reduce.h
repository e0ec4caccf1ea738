// Reductions and scans over tiles and coalesced groups.
#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {

#define CUDA_MDSPAN_OPERATOR(name, expression)                                                               \
  template <class T>                                                                                         \
  struct name {                                                                                              \
    T operator()(T a, T b) const { return expression; }                                                      \
  };
CUDA_MDSPAN_OPERATOR(plus, a + b)
CUDA_MDSPAN_OPERATOR(less, b < a ? b : a)
CUDA_MDSPAN_OPERATOR(greater, a < b ? b : a)
CUDA_MDSPAN_OPERATOR(bit_and, (a & b))
CUDA_MDSPAN_OPERATOR(bit_or, a | b)
CUDA_MDSPAN_OPERATOR(bit_xor, a ^ b)
#undef CUDA_MDSPAN_OPERATOR

template <class T, class Op = plus<T>>
auto inclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  decltype(op(value, value)) total = value;
  for (unsigned distance = 1; distance < group.size(); distance *= 2) {
    const auto earlier = group.shfl_up(total, distance);
    if (distance <= group.thread_rank()) {
      total = op(total, earlier);
    }
  }
  return total;
}

template <class T, class Op = plus<T>>
auto exclusive_scan(const coalesced_group& group, T value, Op op = {}) {
  auto total = group.shfl_up(cooperative_groups::inclusive_scan(group, value, op), 1);
  return group.thread_rank() == 0 ? decltype(total){} : total;
}

template <class T, class Op>
auto reduce(const coalesced_group& group, T value, Op op) {
  return group.shfl(cooperative_groups::inclusive_scan(group, value, op), group.size() - 1);
}

// In the order of a GPU, so that floating-point sums round alike.
template <unsigned Size, class Parent, class T, class Op>
auto reduce(const thread_block_tile<Size, Parent>& tile, T value, Op op) {
  decltype(op(value, value)) total = value;
  for (unsigned flips = Size / 2; flips != 0; flips /= 2) {
    total = op(total, tile.shfl_xor(total, flips));
  }
  return total;
}

} // namespace cooperative_groups
