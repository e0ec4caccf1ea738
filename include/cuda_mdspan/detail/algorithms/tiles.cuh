// transform where an input is stored along another axis than the output.
#pragma once

#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// A tile of results spans axis 0, along which the output is stored, and axis 1, along which an input is.
template <class T>
struct tile {
  static constexpr unsigned wide = sizeof(T) <= 8 ? 64 : 32, high = sizeof(T) <= 4 ? 64 : 32;
  // The padding spreads a column over all the banks of shared memory.
  cuda::std::remove_cv_t<T> at[wide][high + (sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
};

// Brings the axis that an input is stored along into place 1, if that is not axis 0 and a tile pays.
template <int Rank, int Count>
CUDA_MDSPAN_INLINE bool choose_tile_axis(axes<Rank, Count>& order) {
  constexpr int shortest = 16;
  int best = 0;
#pragma unroll
  for (int k = 1; k < Count; ++k) {
    int least = best == 0 ? magnitude(order.strides[k][0]) : 0;
#pragma unroll
    for (int r = 1; r < Rank; ++r) {
      const int stride = magnitude(order.strides[k][r]);
      if (stride != 0 && stride < least && order.extents[r] >= shortest) {
        least = stride;
        best = r;
      }
    }
  }
  if (best == 0 || order.extents[0] < shortest) {
    return false;
  }
#pragma unroll
  for (int r = 2; r < Rank; ++r) {
    order.swap_if(r == best, 1, r);
  }
  return true;
}

// Shares a rectangle out over the block, with neighbouring threads on neighbouring lines. Calls
// visit(line, first, size) for runs along a line, of `Size` places, or of 1 at the edge.
template <unsigned Side, int Size, class Visit>
CUDA_MDSPAN_INLINE void visit_lines(unsigned lines, unsigned length, Visit visit) {
  const unsigned thread = thread_in_block(), threads = threads_in_block();
  const unsigned groups = threads < Side ? 1 : threads / Side;
  if (thread / Side >= groups) {
    return;
  }
#pragma unroll 1
  for (unsigned line = thread % Side; line < lines; line += threads) {
    unsigned first = thread / Side * Size;
#pragma unroll 1
    for (; first + Size <= length; first += groups * Size) {
      visit(line, first, Size);
    }
#pragma unroll 1
    for (; first < length; ++first) {
      visit(line, first, 1);
    }
  }
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_tiled(const axes<Rank, Count>& order, const subgrid& grid,
                                        cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr unsigned wide = tile<T>::wide, high = tile<T>::high;
  constexpr int size = batch_size<In...>;
  tile<T>& results = *static_cast<tile<T>*>(shared_storage());

  unsigned tiles[Rank];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    tiles[r] = static_cast<unsigned>(order.extents[r] - 1) / (r == 0 ? wide : r == 1 ? high : 1) + 1;
  }
  index_space<unsigned, Rank>(tiles).visit(grid.block, grid.blocks, [&](position<unsigned, Rank> corner) {
    const unsigned right = order.extents[0] - (corner.index[0] *= wide);
    const unsigned below = order.extents[1] - (corner.index[1] *= high);
    const unsigned width = right < wide ? right : wide, height = below < high ? below : high;
    const auto place = [&](int k, unsigned x, unsigned y) {
      auto at = corner;
      at.index[0] += x;
      at.index[1] += y;
      return order.offset(k, at.index);
    };

    visit_lines<high, size>(height, width, [&](unsigned y, unsigned x, int length) {
      cuda::std::remove_cv_t<T> values[size];
#pragma unroll
      for (int b = 0; b < length; ++b) {
        values[b] = f(in[place(K + 1, x, y) + b * order.strides[K + 1][0]]...);
      }
#pragma unroll
      for (int b = 0; b < length; ++b) {
        results.at[x + b][y] = values[b];
      }
    });
    __syncthreads();
    visit_lines<wide, size>(width, height, [&](unsigned x, unsigned y, int length) {
#pragma unroll
      for (int b = 0; b < length; ++b) {
        out[place(0, x, y) + b * order.strides[0][1]] = results.at[x][y + b];
      }
    });
    __syncthreads();
  });
}

} // namespace cuda_mdspan::detail
