#pragma once

#include <cuda_mdspan/detail/algorithms/transform_squares.cuh>
#include <cuda_mdspan/detail/algorithms/transform_tiles.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

#ifndef X_TILE
#define X_TILE 1
#endif
#ifndef X_BATCH
#define X_BATCH 4
#endif
#ifndef X_FILL
#define X_FILL 45
#endif
#ifndef X_FILLN
#define X_FILLN 65
#endif
#ifndef X_CELLS
#define X_CELLS 40
#endif
#ifndef X_NEAR
#define X_NEAR 31
#endif
#ifndef X_WIDE
#define X_WIDE 2
#endif
#ifndef X_ROW
#define X_ROW 16
#endif
#ifndef X_ROW2
#define X_ROW2 8
#endif
#ifndef X_PACKS
#define X_PACKS 1
#endif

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

// Whether array k's rows along that axis are whole, aligned packs.
template <int Width, int Rank, int Count, class T>
CUDA_MDSPAN_INLINE bool has_packed_rows(const axes<Rank, Count>& order, int k, int axis, T* base) {
  int starts = order.extents[axis];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    starts |= r == axis ? 0 : order.strides[k][r];
  }
  return order.strides[k][axis] == 1 && starts % Width == 0 && is_aligned<Width>(base + order.starts[k]);
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE bool transform_packed_rows(axes<Rank, Count> order, const subgrid& grid,
                                              cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr int width = pack_width<T, In...>(), size = sizeof...(In) > 1 || width > 8 || Rank > 2 ? 2 : 4;
  if constexpr (Rank > 1 && width > 1) {
    if ((has_packed_rows<width>(order, 0, 0, out) && ... && (order.strides[K + 1][0] == 0 || has_packed_rows<width>(order, K + 1, 0, in)))) {
      order.extents[0] /= width;
      ((order.strides[0][0] *= width), ..., (order.strides[K + 1][0] *= width));
      visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
        next.each(
            [&](int b, const pack<In, width>&... values) {
              store_pack(out + next.offsets[0][b], 0, apply_to_packs<width, T>(f, values...));
            },
            next.template load_packs<width>(in, K + 1, order.strides[K + 1][0] == 0)...);
      });
      return true;
    }
  }
  return false;
}

// How the inputs' memory runs across the output's.
struct crossing {
  int axis = 0;         // The axis that an input is stored along, if that is not axis 0,
  int extent = 1;       // its extent,
  int distance = 1;     // and how many elements of the output lie between two steps along it.
  bool has_runs = true; // Whether every input has neighbours in memory, or repeats one element along axis 0.

  template <int Rank, int Count>
  CUDA_MDSPAN_INLINE explicit crossing(const axes<Rank, Count>& order) {
#pragma unroll
    for (int k = 1; k < Count; ++k) {
      int before = 1, shortest = magnitude(order.strides[k][0]);
#pragma unroll
      for (int r = 1; r < Rank; ++r) {
        const int stride = magnitude(order.strides[k][r]);
        before *= order.extents[r - 1];
        if (stride != 0 && stride < shortest) {
          shortest = stride;
          if (before > distance) {
            axis = r, extent = order.extents[r], distance = before;
          }
        }
      }
      has_runs &= shortest <= 1;
    }
  }
};

// Whether at least that many quarters of the squares' sides would be in use.
template <class Square>
CUDA_MDSPAN_INLINE bool fills_squares(unsigned width, unsigned height, unsigned percent) {
  const auto share = [](unsigned extent, unsigned side) { return __fdividef(extent, (extent + side - 1) / side * side); };
  return 100 * share(width, Square::wide) * share(height, Square::high) >= percent;
}

// A warp takes a piece of a row at a time. The pieces are cut where the cache lines of `out` are, since a line
// that two warps write at different times may have to be read from memory in between.
template <int Size, int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_rows(const axes<Rank, Count>& order, const subgrid& grid,
                                       cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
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
        batch<1, Size> next;
#pragma unroll
        for (int b = 0; b < Size; ++b) {
          next.offsets[0][b] = b * warp, next.exists[b] = b == 0 ? at.index[0] < length : int(length - at.index[0]) > b * int{warp};
        }
        T* to = out + order.offset(0, at.index);
        const int first = at.index[0];
        at.index[0] = 0;
        [&](strided<In>... from) {
          next.each([&](int b, const In&... value) { to[b * warp] = f(value...); },
                    next.template gather<cuda::std::remove_cv_t<In>>(0, from)...);
        }({in + order.offset(K + 1, at.index), first, order.strides[K + 1][0]}...);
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
  if (X_PACKS && transform_packed_rows(order, grid, inputs, out, f, in...)) {
    return;
  }
  constexpr int bytes = (sizeof(In) + ... + 0);
  constexpr int size = batch_size<Rank, In...>, row_size = bytes == 1 && Rank < 4 ? X_ROW : bytes == 2 && Count == 3 ? X_ROW2 : batch_size<Rank - 1, In...>;
  const bool has_long_rows = order.strides[0][0] == 1 && order.extents[0] >= int{warp} * row_size && threads_in_block() % warp == 0;
  if constexpr (Count > 1) {
    const crossing across(order);
    const count_t count = order.count();
    // The cache serves single loads well as long as neighbours in memory are near in the output's order. But
    // narrow elements keep too few bytes in flight, except on long rows.
    constexpr bool is_narrow = ((sizeof(In) < 4) && ...);
    const bool is_direct = across.distance <= X_NEAR && (!is_narrow || (has_long_rows && across.distance == 1) || !across.has_runs || count < 1 << 23 && count < 64 * threads_in_grid());
    constexpr bool fits_squares = Rank > 1 && sizeof(square<T>) <= temp_storage_bytes && alignof(T) <= alignof(temp_storage);
    const bool has_squares = fits_squares && !is_direct && order.extents[0] >= 16 && across.extent >= 16;
    axes<Rank, Count> turned = order;
#pragma unroll
    for (int r = 2; r < Rank; ++r) {
      turned.swap_if(r == across.axis, 1, r);
    }
    if constexpr (constexpr int side = word_length<T>; fits_squares && side > 1 && pack_width<In...>() >= side) {
      if (X_CELLS && has_squares && fills_squares<square_of_cells<T>>(turned.extents[0], turned.extents[1], X_CELLS) &&
          (has_packed_rows<side>(turned, 0, 0, out) && ... && has_packed_rows<side>(turned, K + 1, 1, in))) {
        return transform_cells(turned, grid, inputs, out, f, in...);
      }
    }
    if constexpr (tile_capacity<transform_plan<Rank, Count>, In...> >= 256) {
      // In a small job that many threads share, planning the tiles would take longest.
      const bool prefers_squares = has_squares && (!across.has_runs || fills_squares<square<T>>(order.extents[0], across.extent, is_narrow ? X_FILLN : X_FILL));
      if (X_TILE == 2 || (X_TILE > 0 && !is_direct && !prefers_squares && (count >= 1 << 21 || count >= 16 * threads_in_grid()))) {
        return transform_tiles(order, grid, inputs, out + order.starts[0], f, in + order.starts[K + 1]...);
      }
    }
    if constexpr (fits_squares) {
      if (X_TILE >= 0 && has_squares) {
        return transform_squares(turned, grid, inputs, out, f, in...);
      }
    }
  }
  if (has_long_rows) {
    return transform_rows<row_size>(order, grid, inputs, out, f, in...);
  }
  visit_batches<size>(order, grid, [&](const batch<Count, size>& next) {
    next.each([&](int b, const In&... value) { out[next.offsets[0][b]] = f(value...); }, next.load(in, K + 1)...);
  });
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
