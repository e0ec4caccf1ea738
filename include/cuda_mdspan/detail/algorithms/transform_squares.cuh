// transform where an input is stored along another axis than the output, and both axes are long. Squares of a
// fixed size need no plan, and few instructions for each element.
#pragma once

#include <cuda_mdspan/detail/algorithms/storage.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

#ifndef X_SQ
#define X_SQ 16
#endif
#ifndef X_ST
#define X_ST 8
#endif
#ifndef X_SQW
#define X_SQW 16
#endif

namespace cuda_mdspan::detail {

// A square of results spans axis 0, along which the output is stored, and axis 1, along which an input is. It
// is made of cells of Side x Side elements, which a thread turns in its registers so as to move whole words.
template <class T, int Side>
struct square {
  static constexpr unsigned wide = sizeof(T) > 8 || Side > 2 ? 32 : 64, high = sizeof(T) > 4 || Side > 1 ? 32 : 64;
  // The padding spreads a column over all the banks of shared memory.
  pack<T, Side> at[Side][wide][high + (Side * sizeof(T) < 4 ? 4 / sizeof(T) : 1)];
};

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

template <int Side, class T>
struct cell {
  pack<T, Side> rows[Side];
};

// Returns `at` and moves it on. Addresses that are worked out from an index take more registers.
template <class T>
CUDA_MDSPAN_INLINE T* step_on(T*& at, int stride) {
  T* const old = at;
  at += stride;
  return old;
}

template <class T, cuda::std::size_t... I>
CUDA_MDSPAN_INLINE cell<sizeof...(I), T> load_cell(T*& at, int stride, cuda::std::index_sequence<I...>) {
  return {{(static_cast<void>(I), load_pack<sizeof...(I)>(step_on(at, stride), 0))...}};
}

template <int Side, class T, class F, class... Cells>
CUDA_MDSPAN_INLINE cell<Side, T> apply_and_turn(F& f, const Cells... in) {
  cell<Side, T> turned;
#pragma unroll
  for (int i = 0; i < Side * Side; ++i) {
    turned.rows[i % Side].at[i / Side] = f(in.rows[i / Side].at[i % Side]...);
  }
  return turned;
}

template <int Side, int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_squares(const axes<Rank, Count>& order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr unsigned wide = square<T, Side>::wide, high = square<T, Side>::high;
  constexpr int bytes = (sizeof(In) + ...);
  constexpr int size = Side > 1 ? (bytes * Side > 4 ? 4 : X_SQW) / Side : bytes == 4 && Count == 2 ? X_SQ : batch_size<1, In...>;
  auto& results = *reinterpret_cast<square<T, Side>*>(shared_storage());

  unsigned squares[Rank];
#pragma unroll
  for (int r = 0; r < Rank; ++r) {
    squares[r] = unsigned(order.extents[r] - 1) / (r == 0 ? wide * Side : r == 1 ? high * Side : 1) + 1;
  }
  index_space<unsigned, Rank>(squares).visit(grid.block, grid.blocks, [&](position<unsigned, Rank> corner) {
    const unsigned width = lesser((order.extents[0] - (corner.index[0] *= wide * Side)) / Side, wide);
    const unsigned height = lesser((order.extents[1] - (corner.index[1] *= high * Side)) / Side, high);
    const auto place = [&](int k, unsigned x, unsigned y) {
      auto at = corner;
      at.index[0] += x * Side;
      at.index[1] += y * Side;
      return order.offset(k, at.index);
    };

    visit_lines<high, size>(height, width, [&](unsigned y, unsigned x, int length) {
      cell<Side, T> values[size];
      [&](In*... from) {
#pragma unroll
        for (int b = 0; b < length; ++b) {
          if constexpr (Side == 1) {
            values[b].rows[0].at[0] = f(*step_on(from, order.strides[K + 1][0])...);
          } else {
            values[b] = apply_and_turn<Side, T>(
                f, load_cell(from, order.strides[K + 1][0], cuda::std::make_index_sequence<Side>{})...);
          }
        }
      }(in + place(K + 1, x, y)...);
#pragma unroll
      for (int i = 0; i < length * Side; ++i) {
        results.at[i % Side][x + i / Side][y] = values[i / Side].rows[i % Side];
      }
    });
    __syncthreads();
    visit_lines<wide, (Side > 1 ? X_ST : 8) / Side>(width, height, [&](unsigned x, unsigned y, int length) {
      T* next = out + place(0, x, y);
#pragma unroll
      for (int i = 0; i < length * Side; ++i) {
        T* to = step_on(next, order.strides[0][1]);
        if constexpr (Side == 1) {
          *to = results.at[0][x][y + i].at[0];
        } else {
          store_pack(to, 0, results.at[i % Side][x][y + i / Side]);
        }
      }
    });
    __syncthreads();
  });
}

} // namespace cuda_mdspan::detail
