// transform where the inputs are stored along axis 1, the output along axis 0, and all lie in whole packs. A
// thread loads a cell of both axes and turns it in its registers, so it needs no shared memory and no
// barrier.
#pragma once

#include <cuda_mdspan/detail/algorithms/traversal.cuh>

namespace cuda_mdspan::detail {

// A cell has one pack of `Width` elements along axis 0, and `Height` indices of axis 1. It is a square,
// unless axis 1 is that short and has no gaps, as an image's colours in their pixels.
template <int Width, int Height>
struct cell_shape {
  static constexpr int width = Width, height = Height;
  static constexpr bool is_square = Width == Height;
};

// The side of the largest square that the registers hold.
template <class T, class... In>
CUDA_MDSPAN_INLINE constexpr int cell_side() {
  int side = pack_width<T, In...>();
  while (side > 2 && side * side * (sizeof(In) + ...) > threshold::cell_bytes) {
    side /= 2;
  }
  return side;
}

template <class Cell, int Rank, int Count, cuda::std::size_t... K, class T, class... In>
CUDA_MDSPAN_INLINE bool has_cells(axes<Rank, Count> order, cuda::std::index_sequence<K...>, T* out,
                                  In*... in) {
  // Shorter rows would have each sector written in parts. A variant knows which extents are above 8.
  constexpr int too_short = sizeof(T) == 2 ? 8 : sector_length<T> - 1;
  bool suits = order.extents[0] > too_short && has_packed_rows<Cell::width>(order, 0, 0, out);
  if constexpr (!Cell::is_square) {
    suits = suits && order.extents[1] == Cell::height && ((order.strides[K + 1][0] == Cell::height) && ...);
    order.extents[1] = 0, ((order.strides[K + 1][0] = 0), ...);
  }
  return suits && (has_packed_rows<Cell::width>(order, K + 1, 1, in) && ...);
}

template <class Cell, class T, class F, class... Loaded>
CUDA_MDSPAN_INLINE void store_cell(T* corner, int step, F& f, const Loaded... in) {
#pragma unroll
  for (int y = 0; y < Cell::height; ++y) {
    pack<T, Cell::width> result;
#pragma unroll
    for (int x = 0; x < Cell::width; ++x) {
      const int from = x * Cell::height + y;
      result.at[x] = f(in[from / Cell::width].at[from % Cell::width]...);
    }
    store_pack(corner + y * step, 0, result);
  }
}

template <class Cell, int Rank, int Count, cuda::std::size_t... K, class T, class F, class... In>
CUDA_MDSPAN_INLINE void transform_cells(axes<Rank, Count> order, bool is_sorted, subgrid grid,
                                        cuda::std::index_sequence<K...>, T* out, F& f, In*... in) {
  // A quarter more blocks than cells need make up for patches that are not full.
  grid.limit_to(
      divide_up(unsigned(order.count()) / (Cell::width * Cell::height) * 5 / 4, threads_in_block()));
  if (!grid.has_this_block()) {
    return;
  }
  if (!is_sorted) {
    order.template sort<2>();
  }
#pragma unroll
  for (int r = 2; r < Rank; ++r) {
    order.merge(r, 0);
    if constexpr (Cell::is_square) {
      order.merge(r, 1);
    }
  }
  // Neighbouring threads take a patch of cells, so that both sides move in long runs.
  const unsigned across = unsigned(order.extents[0]) / Cell::width,
                 down = unsigned(order.extents[1]) / Cell::height;
  const int y_bits = lesser(bit_width(down - 1), threshold::patch_bits);
  const int x_bits = lesser(bit_width(across - 1), threshold::patch_bits);
  // Where rows start within sectors, a warp takes longer pieces of them, and so writes fewer sectors in part.
  const bool is_skewed = (place_in_sector(out) | order.strides[0][1]) % sector_length<T> != 0;
  const int low_bits = is_skewed ? x_bits : lesser(x_bits, threshold::warp_patch_bits);
  auto patches = order;
  patches.extents[0] = ((across - 1) >> x_bits) + 1, patches.extents[1] = ((down - 1) >> y_bits) + 1;
  const unsigned count = unsigned(patches.count()) << (x_bits + y_bits); // Below four times the cells.
#pragma unroll 1
  for (unsigned i = grid.thread(); i < count; i += grid.threads()) {
    auto at = patches.position_of(i >> (x_bits + y_bits));
    const unsigned place = i & ((1 << (x_bits + y_bits)) - 1), low = (1 << low_bits) - 1;
    const unsigned x = at.index[0] << x_bits | (place >> y_bits & ~low) | (place & low);
    const unsigned y = at.index[1] << y_bits | (place >> low_bits & ((1 << y_bits) - 1));
    at.index[0] = x * Cell::width, at.index[1] = y * Cell::height;
    if (x < across && y < down) {
      store_cell<Cell>(out + order.offset(0, at.index), order.strides[0][1], f,
                       load_rows<Cell::width>(in + order.offset(K + 1, at.index),
                                              Cell::is_square ? order.strides[K + 1][0] : Cell::width,
                                              cuda::std::make_index_sequence<Cell::height>{})...);
    }
  }
}

} // namespace cuda_mdspan::detail
