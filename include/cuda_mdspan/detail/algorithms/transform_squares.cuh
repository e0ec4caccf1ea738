// transform where an input is stored along axis 1, the output along axis 0, and both are long. Squares of a
// fixed size need no plan, and few instructions for each element.
#pragma once

#include <cuda_mdspan/detail/algorithms/storage.cuh>
#include <cuda_mdspan/detail/algorithms/traversal.cuh>

#ifndef X_SQ
#define X_SQ 16
#endif
#ifndef X_SQW
#define X_SQW 8
#endif

namespace cuda_mdspan::detail {

// Calls visit(corner) for this block's squares, which cover `width` indices of axis 0.
template <unsigned Wide, unsigned High, int Rank, int Count, class Visit>
CUDA_MDSPAN_INLINE void visit_squares(const axes<Rank, Count>& order, unsigned width, const subgrid& grid, Visit visit) {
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

// Results as the output has them. The padding spreads a column over all the banks of shared memory.
template <class T>
struct square {
  static constexpr unsigned wide = 64 * word_length<T> / (sizeof(T) > 8 ? 2 : 1), high = sizeof(T) > 4 ? 32 : 64;
  cuda::std::remove_cv_t<T> at[high][wide + word_length<T>];
};

// Each row of a square is moved back to where a sector of the output starts, so that sectors are written whole.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_squares(const axes<Rank, Count>& order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr unsigned wide = square<T>::wide, high = square<T>::high;
  constexpr int word = word_length<T>, size = (sizeof(In) + ...) <= 4 && Count == 2 && word == 1 ? X_SQ : batch_size<1, In...>;
  auto& results = *reinterpret_cast<square<T>*>(shared_storage());
  const unsigned length = order.extents[0], address = place_in_sector(out);
  unsigned starts = address + order.starts[0];
#pragma unroll
  for (int r = 1; r < Rank; ++r) {
    starts |= order.strides[0][r];
  }
  const unsigned skew = order.strides[0][0] == 1 && starts % sector_length<T> != 0 ? sector_length<T> - 1 : 0;

  visit_squares<wide, high>(order, length + skew, grid, [&](position<unsigned, Rank> corner) {
    const unsigned left = corner.index[0], height = lesser(order.extents[1] - corner.index[1], high);
    corner.index[0] = 0;
    const auto row = [&](int k, unsigned y) -> int { return order.offset(k, corner.index) + y * order.strides[k][1]; };
    const auto shift = [&](unsigned y) { return (address + row(0, y)) & skew; };

    // A thread takes every `gap`th element of its row. Neighbouring threads read one row of the input, but for
    // the last few steps, where those that would pass their row's end take from before `left` instead.
    constexpr int gap = wide / size, plain = (wide - sector_length<T>) / gap;
    visit_lines<high, 1>(height, gap, [&](unsigned y, int step) {
      if constexpr (word > 1) {
        y = unforeseen(y), step = unforeseen(step);
      }
      const int moved = shift(y), room = length - left - step;
      batch<1, size> next;
#pragma unroll
      for (int b = 0; b < size; ++b) {
        const int back = b >= plain && b * gap + step + moved >= int{wide} ? wide : 0;
        next.offsets[0][b] = b * gap - back;
        next.exists[b] = b * gap - back < room && (back == 0 || left > 0);
      }
      auto* to = results.at[y] + moved + step;
      [&](strided<In>... from) {
        next.each([&](int b, const In&... values) { to[next.offsets[0][b]] = f(values...); },
                  next.template gather<cuda::std::remove_cv_t<In>>(0, from)...);
      }({in + row(K + 1, y), int(left + step), order.strides[K + 1][0]}...);
    });
    visit_lines<wide / word, 4>(wide / word, height, [&](unsigned column, unsigned top) {
      if constexpr (word > 1) {
        column = unforeseen(column), top = unforeseen(top);
      }
      const unsigned last = left + column * word;
      if (order.strides[0][0] == 1 && last >= skew && last + word <= length && top + 4 <= height) {
#pragma unroll
        for (unsigned y = top; y < top + 4; ++y) {
          T* to = out + int(row(0, y) - shift(y) + last);
          if constexpr (word == 1) {
            *to = results.at[y][column];
          } else {
            store_pack(to, 0, load_pack<word>(results.at[y], column));
          }
        }
      } else if (last < length + skew) {
#pragma unroll 1
        for (unsigned y = top; y < lesser(top + 4, height); ++y) {
#pragma unroll 1
          for (unsigned w = 0; w < word; ++w) {
            if (const unsigned x = last - shift(y) + w; x < length) {
              out[int(row(0, y) + x * order.strides[0][0])] = results.at[y][column * word + w];
            }
          }
        }
      }
    });
  });
}

// Where narrow elements lie in whole words, a thread turns a cell of them in its registers.
template <int Side, class T>
struct cell {
  pack<T, Side> rows[Side];
};

template <class T>
struct square_of_cells {
  static constexpr unsigned side = word_length<T>, across = 128 / side, down = 32;
  static constexpr unsigned wide = across * side, high = down * side;
  pack<T, side> at[side][across][down + 1];
};

template <class T, cuda::std::size_t... I>
CUDA_MDSPAN_INLINE cell<sizeof...(I), T> load_cell(const strided<T>& from, int x, cuda::std::index_sequence<I...>) {
  return {{load_pack<sizeof...(I)>(&from(x + int{I}), 0)...}};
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

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_cells(const axes<Rank, Count>& order, const subgrid& grid,
                                        cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  using square = square_of_cells<T>;
  constexpr int side = square::side, size = ((sizeof(In) + ...) * side > 4 ? 4 : X_SQW) / side;
  auto& results = *reinterpret_cast<square*>(shared_storage());
  visit_squares<square::wide, square::high>(order, order.extents[0], grid, [&](position<unsigned, Rank> corner) {
    const unsigned width = lesser(order.extents[0] - corner.index[0], square::wide) / side;
    const unsigned height = lesser(order.extents[1] - corner.index[1], square::high) / side;
    visit_lines<square::down, size>(height, width, [&](unsigned y, unsigned x) {
      batch<1, size> next;
#pragma unroll
      for (int b = 0; b < size; ++b) {
        next.offsets[0][b] = b * side, next.exists[b] = b == 0 || x + b < width;
      }
      const auto keep = [&](int b, const cell<side, In>&... values) {
        const auto turned = apply_and_turn<side, T>(f, values...);
#pragma unroll
        for (int i = 0; i < side; ++i) {
          results.at[i][x + b][y] = turned.rows[i];
        }
      };
      [&](strided<In>... from) {
        next.each(keep, next.template gather<cell<side, In>>(0, [&](int first) {
          return load_cell(from, first, cuda::std::make_index_sequence<side>{});
        })...);
      }({in + int(order.offset(K + 1, corner.index) + side * y), int(side * x), order.strides[K + 1][0]}...);
    });
    visit_lines<square::across, 4 / side>(width, height, [&](unsigned x, unsigned y) {
      T* to = out + int(order.offset(0, corner.index) + side * (x + y * order.strides[0][1]));
#pragma unroll
      for (int i = 0; i < 4; ++i, to += order.strides[0][1]) {
        if (i < side || y + i / side < height) {
          store_pack(to, 0, results.at[i % side][x][y + i / side]);
        }
      }
    });
  });
}

} // namespace cuda_mdspan::detail
