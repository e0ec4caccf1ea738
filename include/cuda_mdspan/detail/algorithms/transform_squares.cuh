// transform where an input is stored along axis 1, the output along axis 0, and both are long. Squares of a
// fixed size need no plan, and few instructions for each element.
#pragma once

#include <cuda_mdspan/detail/algorithms/storage.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// Calls visit(corner) for this block's squares, which cover `width` indices of axis 0.
template <unsigned Wide, unsigned High, int Rank, int Count, class Visit>
CUDA_MDSPAN_INLINE void visit_squares(const axes<Rank, Count>& order, unsigned width, const subgrid& grid,
                                      Visit visit) {
  unsigned squares[Rank];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    squares[r] = r == 0 ? divide_up(width, Wide) : divide_up(order.extents[r], r == 1 ? High : 1);
  }
  index_space<unsigned, Rank>(squares).visit(grid.block, grid.blocks, [&](position<unsigned, Rank> corner) {
    corner.index[0] *= Wide, corner.index[1] *= High;
    visit(corner);
  });
}

template <class Square>
CUDA_MDSPAN_INLINE float share_in_use(unsigned width, unsigned height) {
  const auto share = [](unsigned extent, unsigned side) {
    return __fdividef(extent, divide_up(extent, side) * side);
  };
  return share(width, Square::wide) * share(height, Square::high);
}

// Shares a rectangle out over the block, with neighbouring threads on neighbouring lines, and waits for all.
// Calls visit(line, first) for runs of `Size` places along a line. The last may reach beyond `length`.
template <unsigned Side, int Size, class Visit>
CUDA_MDSPAN_INLINE void visit_lines(unsigned lines, unsigned length, Visit visit) {
  const unsigned thread = thread_in_block(), threads = threads_in_block();
  const unsigned groups = threads < Side ? 1 : threads / Side;
#pragma unroll 1
  for (unsigned line = thread / Side < groups ? thread % Side : lines; line < lines; line += threads) {
#pragma unroll 1
    for (unsigned first = thread / Side * Size; first < length; first += groups * Size) {
      visit(line, first);
    }
  }
  __syncthreads();
}

// As visit_lines, but visit(line, first, count) stays inside. Each count is a constant.
template <unsigned Side, int Size, class Visit>
CUDA_MDSPAN_INLINE void visit_runs(unsigned lines, unsigned length, Visit visit) {
  visit_lines<Side, Size>(lines, length, [&](unsigned line, unsigned first) {
    if (first + Size <= length) {
      return visit(line, first, Size);
    }
    if (Size > 8 && first + 8 <= length) {
      visit(line, first, lesser(Size, 8)), first += 8;
    }
    if (Size > 4 && first + 4 <= length) {
      visit(line, first, 4), first += 4;
    }
#pragma unroll 1
    for (; first < length; ++first) {
      visit(line, first, 1);
    }
  });
}

// Results as the output has them. The padding spreads a column over all the banks of shared memory.
template <class T, unsigned Wide = (sizeof(T) > 8 ? 32 : 64)>
struct square {
  static constexpr unsigned wide = Wide, high = sizeof(T) > 4 ? 32 : 64;
  cuda::std::remove_cv_t<T> at[high][wide + word_length<T>];
};

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_squares(const axes<Rank, Count>& order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr unsigned wide = square<T>::wide, high = square<T>::high;
  constexpr bool is_one_word = Count == 2 && (sizeof(In) + ...) == 4 && sizeof(T) == 4;
  constexpr int size = !loops<T>::has_all && (sizeof(In) + ...) > 4 ? 4
                       : loops<T>::has_all && is_one_word           ? 16
                                                                    : batch_size<1, In...>;
  auto& results = *reinterpret_cast<square<T>*>(shared_storage());
  visit_squares<wide, high>(order, order.extents[0], grid, [&](position<unsigned, Rank> corner) {
    const unsigned width = lesser(order.extents[0] - corner.index[0], wide);
    const unsigned height = lesser(order.extents[1] - corner.index[1], high);
    const auto offset = [&](int k, unsigned x, unsigned y) -> int {
      return order.offset(k, corner.index) + x * order.strides[k][0] + y * order.strides[k][1];
    };
    visit_runs<high, size>(height, width, [&](unsigned y, unsigned x, int count) {
      cuda::std::remove_cv_t<T> values[size];
      [&](In*... from) {
#pragma unroll
        for (int b = 0; b < count; ++b) {
          values[b] = f(*step_on(from, order.strides[K + 1][0])...);
        }
      }(in + offset(K + 1, x, y)...);
#pragma unroll
      for (int b = 0; b < count; ++b) {
        results.at[y][x + b] = values[b];
      }
    });
    visit_runs<wide, 8>(width, height, [&](unsigned x, unsigned y, int count) {
      T* to = out + offset(0, x, y);
#pragma unroll
      for (int b = 0; b < count; ++b) {
        *step_on(to, order.strides[0][1]) = results.at[y + b][x];
      }
    });
  });
}

} // namespace cuda_mdspan::detail
