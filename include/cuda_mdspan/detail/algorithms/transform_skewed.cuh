// transform_squares for a large output whose rows do not start on sectors. Each row of a square is moved back
// to where a sector starts, so that sectors are written whole.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_squares.cuh>

namespace cuda_mdspan::detail {

template <class T>
using skewed_square = square<T, square<T>::wide * word_length<T>>;

template <int Rank, class T, class F, class In>
CUDA_MDSPAN_INLINE void transform_skewed(const axes<Rank, 2>& order, const subgrid& grid, T* out, F& f,
                                         In* in) {
  constexpr unsigned wide = skewed_square<T>::wide, high = skewed_square<T>::high,
                     skew = sector_length<T> - 1;
  constexpr int word = word_length<T>, size = batch_size<1, In>;
  auto& results = *reinterpret_cast<skewed_square<T>*>(shared_storage());
  const unsigned length = order.extents[0], address = place_in_sector(out);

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
      y = unforeseen(y), step = unforeseen(step);
      const int moved = shift(y), room = length - left - step, stride = order.strides[1][0];
      const unsigned first = row(1, y) + (left + step) * stride;
      auto* to = results.at[y] + moved + step;
      batch<1, size> next;
#pragma unroll
      for (int b = 0; b < size; ++b) {
        const int back = b >= plain && b * gap + step + moved >= int{wide} ? wide : 0;
        next.offsets[0][b] = b * gap - back;
        next.exists[b] = b * gap - back < room && (back == 0 || left > 0);
      }
      const auto values = next.load_row(in, first, stride);
      // Always so. Without the branch, the GPU's compiler waits for the first load before it issues the last.
      if (unforeseen(room) > -int{wide + skew + gap}) {
        next.each([&](int b, const In& value) { to[next.offsets[0][b]] = f(value); }, values);
      }
    });
    visit_lines<wide / word, 4>(wide / word, height, [&](unsigned column, unsigned top) {
      if constexpr (word > 1) {
        column = unforeseen(column), top = unforeseen(top);
      }
      const unsigned last = left + column * word;
      if (last >= skew && last + word <= length && top + 4 <= height) {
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
              out[int(row(0, y) + x)] = results.at[y][column * word + w];
            }
          }
        }
      }
    });
  });
}

} // namespace cuda_mdspan::detail
