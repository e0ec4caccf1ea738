// Which loop serves arrays that are neither dense nor made of packed rows. The thresholds are where one loop
// overtook another on an H100, over random shapes of 2 to 280 MB.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_cells.cuh>
#include <cuda_mdspan/detail/algorithms/transform_rows.cuh>
#include <cuda_mdspan/detail/algorithms/transform_skewed.cuh>
#include <cuda_mdspan/detail/algorithms/transform_tiles.cuh>

namespace cuda_mdspan::detail {

inline constexpr int shortest_side = 16;  // Of a square that is worth its barriers.
inline constexpr int far_distance = 2048; // From here on, a line has left the cache before its next use.
inline constexpr int little_spread = 8;   // Up to here, a warp's loads share their lines.
inline constexpr float small_load = 64;   // Below this, tiles pay only where single loads miss the cache.

// How the inputs' memory runs across the output's.
struct crossing {
  int distance = 1; // The output's elements between two steps along the axis that an input is stored along.
  int spread = 0;   // That input's stride along axis 0.
  // Its axis of the shortest stride that could be a square's side, or 0 if none beats axis 0.
  int long_axis = 0;
  int height = 0, stride = 0; // That axis's extent and stride.

  template <int Rank, int Count>
  CUDA_MDSPAN_INLINE explicit crossing(const axes<Rank, Count>& order) {
#pragma unroll
    for (int k = 1; k < Count; ++k) {
      const int first = magnitude(order.strides[k][0]);
      int before = 1, shortest = first, shortest_long = long_axis == 0 ? first : 0;
#pragma unroll
      for (int r = 1; r < Rank; ++r) {
        const int step = magnitude(order.strides[k][r]);
        before *= order.extents[r - 1];
        if (step != 0 && step < shortest) {
          shortest = step;
          if (before > distance) {
            distance = before, spread = first;
          }
        }
        if (step != 0 && step < shortest_long && order.extents[r] >= shortest_side) {
          shortest_long = stride = step, long_axis = r, height = order.extents[r];
        }
      }
    }
  }
};

template <int Rank, class T>
inline constexpr bool fits_squares = Rank > 1 && sizeof(square<T>) <= temp_storage_bytes &&
                                     alignof(T) <= alignof(temp_storage);
template <int Rank, class T, class... In>
inline constexpr bool fits_skewed = Rank > 1 && is_packable<T> && (sizeof(T) == 2 || sizeof(T) == 4) &&
                                    sizeof...(In) == 1;
template <int Rank, class T, class... In>
inline constexpr bool fits_cells = Rank > 1 && word_length<T> > 1 && pack_width<In...>() >= word_length<T>;
template <int Rank, class... In>
inline constexpr bool fits_tiles = tile_capacity<transform_plan<Rank, 1 + sizeof...(In)>, In...> >= 256;

enum class loop { direct, cells, squares, skewed, tiles };

// What to do: tiles if the job is as large as `load` and all arrays lie in runs as long as `run`, and `usual`
// otherwise. Tiles take long to plan, and cost much for each run.
struct choice {
  static constexpr float never = 1e30f;
  loop usual;
  float load = never;
  int run = 16;
};

template <class T, class... In>
inline constexpr bool has_bytes = sizeof(T) == 1 || ((sizeof(In) == 1) && ...);

// The cache serves single loads well while neighbours in memory are near in the output's order. But narrow
// elements keep too few bytes in flight that way.
template <class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_near(int width, const crossing& across) {
  if (are_narrow<In...> && across.distance > 1) {
    return {loop::direct, has_bytes<T, In...> ? 128 : 384, 256};
  }
  const bool has_rows_of_bytes = sizeof...(In) == 1 && ((sizeof(In) == 1) && ...) && width <= longest_period;
  return {loop::direct, has_rows_of_bytes ? 256 : choice::never, 256};
}

template <class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_short_sides(const crossing& across) {
  const bool is_far = across.distance >= far_distance;
  if (is_far && across.spread > little_spread) {
    return {loop::direct, 16};
  }
  if (has_bytes<T, In...>) {
    return {loop::direct, small_load};
  }
  return {loop::direct, is_far ? 112 : are_narrow<In...> ? 384 : choice::never};
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_long_sides(const axes<Rank, Count>& order, const crossing& across,
                                                float load, cuda::std::index_sequence<K...>, T* out,
                                                In*... in) {
  const int width = order.extents[0], height = across.height;
  if (across.stride > 1) { // Squares then read each sector several times, from the cache while it holds them.
    return {loop::squares, has_bytes<T, In...> ? 96 : 640 / sizeof(T)};
  }
  if constexpr (constexpr int side = word_length<T>; fits_cells<Rank, T, In...>) {
    if (share_in_use<square_of_cells<T>>(width, height) >= 0.4f &&
        (has_packed_rows<side>(order, 0, 0, out) && ... &&
         has_packed_rows<side>(order, K + 1, across.long_axis, in))) {
      return {loop::cells};
    }
  }
  if (load < 48) { // No other loop pays yet, and a small job feels the cost of asking.
    return {loop::squares};
  }
  if constexpr (constexpr int sector = sector_length<T>; fits_skewed<Rank, T, In...>) {
    if (load >= (sizeof(T) == 4 ? 80 : 400) && width >= 256 && order.strides[0][0] == 1 &&
        !has_packed_rows<sector>(order, 0, 0, out) &&
        share_in_use<skewed_square<T>>(width + sector, height) >= (sizeof(T) == 4 ? 0.72f : 0.88f)) {
      return {loop::skewed};
    }
  }
  const float used = share_in_use<square<T>>(width, height);
  if (((sizeof(In) >= 8) && ...) && across.distance < 96 && used < 0.62f) {
    return {loop::direct};
  }
  // An element takes 1 / used in squares, and about this much in tiles.
  constexpr float in_tiles = has_bytes<T, In...>                   ? 0.6f
                             : are_narrow<In...> || sizeof(T) == 2 ? 1.4f
                             : sizeof(T) == 4                      ? 4.2f
                                                                   : 3;
  const float gain = __fdividef(1, used) - in_tiles;
  return {loop::squares,
          gain > 0 ? greater(__fdividef(96, gain), has_bytes<T, In...> ? 0.f : 96.f) : choice::never};
}

struct route {
  loop chosen;
  int long_axis = 0;
};

template <int Rank, int Count, cuda::std::size_t... K, class T, class... In>
CUDA_MDSPAN_INLINE route choose_loop(const axes<Rank, Count>& order, cuda::std::index_sequence<K...> inputs,
                                     T* out, In*... in) {
  const int width = order.extents[0];
  const float load = load_of(order.count());
  // Nothing beats single loads here, and a small job would feel the cost of finding that out.
  if (load < small_load && ((magnitude(order.strides[K + 1][0]) <= little_spread) && ...)) {
    return {loop::direct};
  }
  const crossing across(order);
  const bool has_sides = fits_squares<Rank, T> && width >= shortest_side && across.long_axis > 0;
  const choice chosen = across.distance < (has_sides ? 24 : 32) ? choose_for_near<T, In...>(width, across)
                        : has_sides ? choose_for_long_sides(order, across, load, inputs, out, in...)
                                    : choose_for_short_sides<T, In...>(across);
  const bool tiles_pay = fits_tiles<Rank, In...> && load >= chosen.load &&
                         (order.has_runs(0, chosen.run) && ... && order.has_runs(K + 1, chosen.run));
  return {tiles_pay ? loop::tiles : chosen.usual, across.long_axis};
}

// A guess at choose_loop's answer, from the arrays as they come. Tiles leave most blocks of a large grid
// idle, and it takes a tenth of the time if each has to sort the axes to learn that. A wrong guess costs half
// as much.
template <class Out, class In>
CUDA_MDSPAN_INLINE bool looks_tiled(const Out& out, const In& in) {
  unsigned width = 0, height = 0, distance = 0;
  if constexpr (Out::rank() > 1) {
#pragma unroll
    for (int r = 0; r < int{Out::rank()}; ++r) {
      const unsigned extent = out.extent(r), to = stride_of(out, r), from = stride_of(in, r);
      width = extent > 1 && to == 1 ? extent : width;
      if (extent > 1 && from == 1) {
        height = extent, distance = to;
      }
    }
  }
  const unsigned side = lesser(width, height);
  if constexpr (are_narrow<element_of<In>>) {
    return distance > 1 && (side <= shortest_side || (side < 100 && (width | height) % 2 == 1));
  }
  return distance >= far_distance && side < (Out::rank() > 4 ? 2 * shortest_side : shortest_side);
}

} // namespace cuda_mdspan::detail
