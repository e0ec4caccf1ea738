#pragma once

#include <cuda_mdspan/detail/algorithms/tiles.cuh>

namespace cuda_mdspan {
namespace detail {

// Each loop below loads a batch before it stores any of it. That is safe because an input is either the
// output itself or apart from it.

template <int Width, class T, class F, class... Packs>
CUDA_MDSPAN_INLINE pack<T, Width> apply_to_packs(F& f, const Packs... in) {
  pack<T, Width> result;
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    result.at[i] = f(in.at[i]...);
  }
  return result;
}

// Returns false, having done nothing, if the arrays cannot all be aligned at once.
template <class T, class F, class... In>
CUDA_MDSPAN_INLINE bool transform_dense(count_t count, const subgrid& grid, T* out, F& f, In*... in) {
  constexpr int width = pack_width<T, In...>(), size = sizeof...(In) > 1 ? 2 : 4;
  const count_t head = head_length<width>(out, count), packs = (count - head) / width;
  if (!(is_aligned<width>(out + head) && ... && is_aligned<width>(in + head))) {
    return false;
  }
  const auto result = [&](count_t i) {
    return apply_to_packs<width, T>(f, load_pack<width>(in + head, i)...);
  };
  const auto whole = [&](count_t i, unsigned step) {
    pack<T, width> results[size];
#pragma unroll
    for (int b = 0; b < size; ++b) {
      results[b] = result(i + b * step);
    }
#pragma unroll
    for (int b = 0; b < size; ++b) {
      store_pack(out + head, i + b * step, results[b]);
    }
  };
  visit_packs<size>(packs, grid, whole, [&](count_t i) { store_pack(out + head, i, result(i)); });
  visit_ends(head, packs * width, count, grid, [&](count_t i) { out[i] = f(in[i]...); });
  return true;
}

// Calls visit(batch) for pieces of rows that are cut where the cache lines of `out` are. A line that two
// warps write at different times may have to be read from memory in between.
template <int Size, int Rank, int Count, class T, class Visit>
CUDA_MDSPAN_INLINE void visit_rows(const axes<Rank, Count>& order, const subgrid& grid, T* out, Visit visit) {
  constexpr unsigned line = sizeof(T) <= 4 ? warp : sizeof(T) <= 8 ? 16 : 8, piece = warp * Size;
  const unsigned length = order.extents[0], phase = reinterpret_cast<cuda::std::uintptr_t>(out) / sizeof(T);
  unsigned sizes[Rank];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    sizes[r] = r == 0 ? (length + line + piece - 2) / piece : order.extents[r];
  }
  index_space<unsigned, Rank>(sizes).visit(
      grid.thread() / warp, grid.threads() / warp, [&](position<unsigned, Rank> at) {
        const unsigned place = at.index[0] * piece + thread_in_block() % warp;
        at.index[0] = 0;
        // Before the row's start this wraps, and so is past its end.
        at.index[0] = place - (phase + order.offset(0, at.index)) % line;
        batch<Count, Size> found;
#pragma unroll
        for (int b = 0; b < Size; ++b, at.index[0] += warp) {
          found.add(b, order, at.index, at.index[0] < length);
        }
        visit(found);
      });
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_box(axes<Rank, Count> order, const subgrid& grid,
                                      cuda::std::index_sequence<K...> inputs, F& f, T* out, In*... in) {
  // The usual case should not pay for the sorting.
  if (!order.is_dense()) {
    order.simplify();
  }
  if (order.is_dense() &&
      transform_dense(order.count(), grid, out + order.starts[0], f, in + order.starts[K + 1]...)) {
    return;
  }
  if constexpr (Rank > 1 && Count > 1 && sizeof(tile<T>) <= temp_storage_bytes && alignof(T) <= 16) {
    if (choose_tile_axis(order)) {
      return transform_tiled(order, grid, inputs, out, f, in...);
    }
  }
  constexpr int size = batch_size<In...>;
  const auto apply = [&](const batch<Count, size>& next) {
    next.each([&](int b, const In&... value) { out[next.offsets[0][b]] = f(value...); },
              next.load(in, K + 1)...);
  };
  const bool has_long_rows = order.extents[0] >= int{warp} * size && threads_in_block() % warp == 0;
  return has_long_rows ? visit_rows<size>(order, grid, out, apply) : visit_batches<size>(order, grid, apply);
}

} // namespace detail

/// out(i...) = f(in(i...)...) for every index, in the order that suits the arrays' strides.
///
/// Every thread of the launch must call it, with the same arrays. All have the same extents, and each
/// input is either `out` itself or apart from it.
template <class Out, class F, class... In>
CUDA_MDSPAN_INLINE void transform(const Out& out, F f, const In&... in) {
  using T = typename Out::element_type;
  static_assert(!cuda::std::is_const_v<T>, "the output's elements must not be const");
  detail::require_same_extents(out, in...);
  const detail::count_t count = detail::count_indices(out.extents());
  if (count == 0) {
    return;
  }
  const detail::subgrid grid(count, 8);
#ifdef CUDA_MDSPAN_BOUNDS_CHECKS
  detail::check_transform(grid, count, out, in...);
#endif
  if (grid.has_this_block()) {
    const auto small = [&](detail::axes_of<Out, In...> order, const detail::subgrid& part, T* to,
                           detail::element_of<In>*... from) {
      detail::transform_box(order, part, cuda::std::index_sequence_for<In...>{}, f, to, from...);
    };
    const auto single = [&](T& result, const detail::element_of<In>&... value) { result = f(value...); };
    detail::visit_boxes(grid, small, single, out, in...);
  }
}

} // namespace cuda_mdspan
