// transform_squares for narrow elements that lie in whole words. A thread loads a cell of 2 x 2 or 4 x 4 of
// them, and turns it in its registers, so that only words move.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_squares.cuh>

namespace cuda_mdspan::detail {

template <int Side, class T>
using cell = cuda::std::array<pack<T, Side>, Side>;

template <class T>
struct square_of_words {
  static constexpr unsigned side = word_length<T>, across = 128 / side, down = 32;
  static constexpr unsigned wide = across * side, high = down * side;
  pack<T, side> at[side][across][down + 1];
};

template <int Side, class T, class F, class... Cells>
CUDA_MDSPAN_INLINE cell<Side, T> apply_and_turn(F& f, const Cells... in) {
  cell<Side, T> turned;
#pragma unroll
  for (int i = 0; i < Side * Side; ++i) {
    turned[i % Side].at[i / Side] = f(in[i / Side].at[i % Side]...);
  }
  return turned;
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_words(const axes<Rank, Count>& order, const subgrid& grid,
                                        cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  using square = square_of_words<T>;
  constexpr int side = square::side, size = ((sizeof(In) + ...) * side > 4 ? 4 : 8) / side;
  auto& results = *reinterpret_cast<square*>(shared_storage());
  visit_squares<square::wide, square::high>(
      order, order.extents[0], grid, [&](position<unsigned, Rank> corner) {
        const unsigned width = lesser(order.extents[0] - corner.index[0], square::wide) / side;
        const unsigned height = lesser(order.extents[1] - corner.index[1], square::high) / side;
        visit_runs<square::down, size>(height, width, [&](unsigned y, unsigned x, int count) {
          batch<1, size> next;
#pragma unroll
          for (int b = 0; b < size; ++b) {
            next.offsets[0][b] = x + b, next.exists[b] = b < count;
          }
          next.each(
              [&](int b, const cell<side, In>&... values) {
                const auto turned = apply_and_turn<side, T>(f, values...);
#pragma unroll
                for (int i = 0; i < side; ++i) {
                  results.at[i][x + b][y] = turned[i];
                }
              },
              next.template gather<cell<side, In>>(0, [&](int column) {
                const int stride = unforeseen(order.strides[K + 1][0]);
                return load_rows<side>(
                    in + int(order.offset(K + 1, corner.index) + side * (y + column * stride)), stride,
                    cuda::std::make_index_sequence<side>{});
              })...);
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
