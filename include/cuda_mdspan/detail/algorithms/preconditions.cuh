// What transform and transform_reduce require of a call. Extents are always compared, and the rest only with
// bounds checks.
#pragma once

#include <cuda_mdspan/detail/algorithms/boxes.cuh>

#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
#include <cuda_mdspan/detail/bounds/overlap.cuh>
#elif defined(__CUDACC__) && !defined(__CUDACC_RTC__)
#include <cstdio>
#endif

namespace cuda_mdspan::detail {

// The same as thread_in_grid() == 0, with no multiplication.
CUDA_MDSPAN_INLINE bool is_first_thread() {
  return (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
}

// Takes an input's extents and then the wanted ones. It is out of line and ends the thread, so that its
// callers keep nothing in registers for it.
template <class... Extent>
__device__ __noinline__ void fail_extents(Extent... both) {
  [[maybe_unused]] constexpr int rank = sizeof...(both) / 2;
  [[maybe_unused]] const long long extents[]{both...};
#if defined(CUDA_MDSPAN_BOUNDS_CHECKS)
  report_fault(fault::mismatched_extents, rank, extents, extents + rank);
#elif defined(CUDA_MDSPAN_CPU)
  cpu::cuda_mdspan_fail(cpu::failure(fault::mismatched_extents), rank, extents, extents + rank);
#elif defined(__CUDA_ARCH__)
  // One thread speaks for all. Unlike assert, this stays under NDEBUG.
  if (is_first_thread()) {
    printf("cuda_mdspan: an input has extents (");
#pragma unroll
    for (int r = 1; r <= 2 * rank; ++r) {
      printf(r % rank ? "%lld, " : r == rank ? "%lld) where (" : "%lld) are needed\n", extents[r - 1]);
    }
#ifdef __CUDACC_RTC__
    __assertfail("all arrays have the same extents", "mdspan.cuh", 0, "transform or transform_reduce", 1);
#else
    __assert_fail("all arrays have the same extents", "mdspan.cuh", 0, "transform or transform_reduce");
#endif
  }
  asm volatile("exit;");
#endif
}

template <class Wanted, class Found, cuda::std::size_t... Axes>
CUDA_MDSPAN_INLINE void compare_extents(const Wanted& wanted, const Found& found,
                                        cuda::std::index_sequence<Axes...>) {
  if (((count_t(wanted.extent(Axes)) ^ count_t(found.extent(Axes))) | ...)) {
    fail_extents(static_cast<long long>(found.extent(Axes))...,
                 static_cast<long long>(wanted.extent(Axes))...);
    __builtin_unreachable();
  }
}

template <class Lead, class... Others>
CUDA_MDSPAN_INLINE void require_same_extents([[maybe_unused]] const Lead& lead,
                                             [[maybe_unused]] const Others&... others) {
  static_assert(((Others::rank() == Lead::rank()) && ...), "all arrays must have the same rank");
  if constexpr (Lead::rank() > 0) {
    (compare_extents(lead, others, cuda::std::make_index_sequence<Lead::rank()>{}), ...);
  }
}

#ifdef CUDA_MDSPAN_BOUNDS_CHECKS

template <class Array>
CUDA_MDSPAN_INLINE long long address_of(const Array& x) {
  return reinterpret_cast<long long>(first_element(x));
}

// Elements of the same index may share memory, since each is loaded before its result is stored. An `out` of
// rank 0 belongs to every index.
template <class Out, class In>
CUDA_MDSPAN_INLINE void check_apart(fault kind, const Out& out, const In& in) {
  if constexpr (constexpr int rank = In::rank(); rank > 0) {
    constexpr long long out_size = sizeof(element_of<Out>), in_size = sizeof(element_of<In>);
    long long extents[rank], strides[2][rank]{}, i[rank]{}, j[rank]{};
#pragma unroll
    for (int r = 0; r < rank; ++r) {
      extents[r] = in.extent(r);
      strides[1][r] = stride_of(in, r) * in_size;
      if constexpr (Out::rank() > 0) {
        strides[0][r] = stride_of(out, r) * out_size;
      }
    }
#ifdef CUDA_MDSPAN_CPU
    constexpr auto find_overlap = cpu::cuda_mdspan_find_overlap;
#endif
    overlap_term terms[2 * rank];
    if (find_overlap(rank, extents, {address_of(out), out_size, strides[0]},
                     {address_of(in), in_size, strides[1]}, terms, i, j)) {
      report_fault(kind, rank, j, i);
    }
  }
}

// Notes this thread's call in the launch's `call_log`. The first `needed` threads of `grid` have work to do.
// No barrier could serve, since it would be in divergent code just when it mattered.
CUDA_MDSPAN_INLINE void log_call(const subgrid& grid, count_t needed, count_t key) {
  key = (key ^ key >> 29) * 0x9e3779b97f4a7c15;
  key = (key ^ key >> 32) * 0x9e3779b97f4a7c15 | 1;
  call_log& log = current_call_log();
  if (is_first_thread()) {
    atomicAdd(&log.balance, (1 - needed) * key);
    atomicOr(&log.by_first_thread, key);
  } else if (grid.has_this_block() && grid.thread() < needed) {
    atomicAdd(&log.balance, key);
  } else if (thread_in_block() == 0) {
    atomicOr(&log.by_idle_blocks, key);
  }
}

template <class Out, class... In>
CUDA_MDSPAN_INLINE void check_transform(const subgrid& grid, count_t count, const Out& out, const In&... in) {
  log_call(grid, count < grid.threads() ? count : grid.threads(), address_of(out) + (count << 40));
  if (is_first_thread()) {
    check_apart(fault::overlapping_output, out, out);
    (check_apart(fault::overlapping_input, out, in), ...);
  }
}

template <class Out, class Lead, class... In>
CUDA_MDSPAN_INLINE void check_reduction(const subgrid& grid, count_t count, const Out& out, const Lead& lead,
                                        const In&... in) {
  log_call(grid, grid.threads(), 3 * address_of(out) + address_of(lead) + (count << 40));
  if (is_first_thread()) {
    (check_apart(fault::output_in_input, out, lead), ..., check_apart(fault::output_in_input, out, in));
  }
}

// `identity` is folded in once for each thread. One that is no true identity does no harm if `op` is
// idempotent on it, as max is on 0, or if it is lost in rounding.
template <class T, class Op>
CUDA_MDSPAN_INLINE void check_identity(Op& op, T identity, T total) {
  if constexpr (cuda::std::is_arithmetic_v<T>) {
    const auto changes = [&](T value) {
      const T result = op(identity, value);
      return result < value || result > value;
    };
    if (is_first_thread() && changes(identity) && changes(total)) {
      report_fault(fault::bad_identity, 0, nullptr, nullptr);
    }
  }
}

#endif

} // namespace cuda_mdspan::detail
