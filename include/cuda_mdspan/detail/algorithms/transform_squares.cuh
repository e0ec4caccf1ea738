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

// Results as the output has them. The padding spreads a column over all the banks of shared memory.
template <class T>
struct square {
  static constexpr unsigned wide = 64 * word_length<T> / (sizeof(T) > 8 ? 2 : 1),
                            high = sizeof(T) > 4 ? 32 : 64;
  cuda::std::remove_cv_t<T> at[high][wide + word_length<T>];
};

// Each row of a square is moved back to where a sector of the output starts, so that sectors are written
// whole.
template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_squares(const axes<Rank, Count>& order, const subgrid& grid,
                                          cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  constexpr unsigned wide = square<T>::wide, high = square<T>::high;
  constexpr int word = word_length<T>, size = Count > 2 || (word > 2 && Rank > 3) ? 4 : batch_size<1, In...>;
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
    const auto row = [&](int k, unsigned y) -> int {
      return order.offset(k, corner.index) + y * order.strides[k][1];
    };
    const auto shift = [&](unsigned y) { return (address + row(0, y)) & skew; };

    // A thread takes every `gap`th element of its row. Neighbouring threads read one row of the input, but
    // for the last few steps, where those that would pass their row's end take from before `left` instead.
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

} // namespace cuda_mdspan::detail
