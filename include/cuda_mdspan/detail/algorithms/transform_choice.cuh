// Which loop serves arrays that are not made of whole packs.
#pragma once

#include <cuda_mdspan/detail/algorithms/transform_rows.cuh>
#include <cuda_mdspan/detail/algorithms/transform_skewed.cuh>
#include <cuda_mdspan/detail/algorithms/transform_tiles.cuh>
#include <cuda_mdspan/detail/algorithms/transform_words.cuh>

namespace cuda_mdspan::detail {

// How the inputs' memory runs across the output's.
struct crossing {
  int distance = 1; // The output's elements between two steps along the axis that an input is stored along.
  int spread = 0;   // That input's stride along axis 0.
  // Its axis of the shortest stride that could be a square's side, or 0 if none beats axis 0.
  int long_axis = 0;
  int height = 0, stride = 0; // That axis's extent and stride.

  template <int Rank, int Count>
  CUDA_MDSPAN_INLINE void measure(const axes<Rank, Count>& order) {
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
        if (step != 0 && step < shortest_long && order.extents[r] >= threshold::shortest_side) {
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
inline constexpr bool fits_skewed = loops<T>::has_all && Rank > 1 && is_packable<T> &&
                                    (sizeof(T) == 2 || sizeof(T) == 4) && sizeof...(In) == 1;
template <int Rank, class T, class... In>
inline constexpr bool fits_words = loops<T>::has_all && Rank > 1 && word_length<T> > 1 &&
                                   pack_width<In...>() >= word_length<T>;
template <int Rank, class T, class... In>
inline constexpr bool fits_tiles =
    loops<T>::has_all && tile_capacity<transform_plan<Rank, 1 + sizeof...(In)>, In...> >= 256;

enum class loop { direct, words, squares, skewed, tiles };

// What to do: tiles if the job is as large as `load` and all arrays lie in runs as long as `run`, and `usual`
// otherwise. Tiles take long to plan, and cost much for each run.
struct choice {
  loop usual;
  float load = threshold::never;
  int run = threshold::run;
};

template <class T, class... In>
inline constexpr bool has_bytes = sizeof(T) == 1 || ((sizeof(In) == 1) && ...);

// The cache serves single loads well while neighbours in memory are near in the output's order. But narrow
// elements keep too few bytes in flight that way.
template <class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_near(int width, const crossing& across) {
  if (are_narrow<In...> && across.distance > 1) {
    return {loop::direct, has_bytes<T, In...> ? threshold::near_bytes : threshold::near_halves,
            threshold::near_run};
  }
  const bool has_rows_of_bytes = sizeof...(In) == 1 && ((sizeof(In) == 1) && ...) && width <= longest_period;
  return {loop::direct, has_rows_of_bytes ? threshold::rows_of_bytes : threshold::never, threshold::near_run};
}

template <class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_short_sides(const crossing& across) {
  const bool is_far = across.distance >= threshold::far_distance;
  if (is_far && across.spread > threshold::little_spread) {
    return {loop::direct, threshold::far_and_spread};
  }
  if (has_bytes<T, In...>) {
    return {loop::direct, threshold::small_load};
  }
  return {loop::direct, is_far              ? threshold::far
                        : are_narrow<In...> ? threshold::short_halves
                                            : threshold::never};
}

template <int Rank, int Count, cuda::std::size_t... K, class T, class... In>
CUDA_MDSPAN_INLINE choice choose_for_long_sides(const axes<Rank, Count>& order, const crossing& across,
                                                float load, cuda::std::index_sequence<K...>, T* out,
                                                In*... in) {
  const int width = order.extents[0], height = across.height;
  if (across.stride > 1) { // Squares then read each sector several times, from the cache while it holds them.
    return {loop::squares, has_bytes<T, In...> ? threshold::gaps_of_bytes : threshold::gaps / sizeof(T)};
  }
  if constexpr (constexpr int side = word_length<T>; fits_words<Rank, T, In...>) {
    if (share_in_use<square_of_words<T>>(width, height) >= threshold::words_in_use &&
        (has_packed_rows<side>(order, 0, 0, out) && ... &&
         has_packed_rows<side>(order, K + 1, across.long_axis, in))) {
      return {loop::words};
    }
  }
  if (load < threshold::squares_only) {
    return {loop::squares};
  }
  if constexpr (constexpr int sector = sector_length<T>; fits_skewed<Rank, T, In...>) {
    if (load >= (sizeof(T) == 4 ? threshold::skewed_load : threshold::skewed_load_of_halves) &&
        width >= threshold::skewed_width && order.strides[0][0] == 1 &&
        !has_packed_rows<sector>(order, 0, 0, out) &&
        share_in_use<skewed_square<T>>(width + sector, height) >=
            (sizeof(T) == 4 ? threshold::skewed_in_use : threshold::skewed_in_use_of_halves)) {
      return {loop::skewed};
    }
  }
  const float used = share_in_use<square<T>>(width, height);
  if (((sizeof(In) >= 8) && ...) && across.distance < threshold::wide_distance &&
      used < threshold::wide_in_use) {
    return {loop::direct};
  }
  // An element takes 1 / used in squares, and about this much in tiles.
  constexpr float in_tiles = has_bytes<T, In...>                   ? threshold::tiled_bytes
                             : are_narrow<In...> || sizeof(T) == 2 ? threshold::tiled_halves
                             : sizeof(T) == 4                      ? threshold::tiled_words
                                                                   : threshold::tiled_wide;
  const float gain = __fdividef(1, used) - in_tiles;
  return {loop::squares,
          gain > 0 ? greater(__fdividef(threshold::plan, gain), has_bytes<T, In...> ? 0.f : threshold::plan)
                   : threshold::never};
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
  if (load < threshold::small_load &&
      ((magnitude(order.strides[K + 1][0]) <= threshold::little_spread) && ...)) {
    return {loop::direct};
  }
  crossing across;
  if (((magnitude(order.strides[K + 1][0]) > 1) || ...)) { // A variant can tell when it is not so.
    across.measure(order);
  }
  const bool has_sides = fits_squares<Rank, T> && width >= threshold::shortest_side && across.long_axis > 0;
  const choice chosen =
      across.distance < (has_sides ? threshold::near_distance_with_sides : threshold::near_distance)
          ? choose_for_near<T, In...>(width, across)
      : has_sides ? choose_for_long_sides(order, across, load, inputs, out, in...)
                  : choose_for_short_sides<T, In...>(across);
  const bool tiles_pay = fits_tiles<Rank, T, In...> && chosen.load != threshold::never &&
                         load >= chosen.load &&
                         (order.has_runs(0, chosen.run) && ... && order.has_runs(K + 1, chosen.run));
  return {tiles_pay ? loop::tiles : chosen.usual, across.long_axis};
}

// A guess at choose_loop's answer, from the axes as they come. Tiles leave most blocks of a large grid idle,
// and it takes a tenth of the time if each has to sort the axes to learn that. A wrong guess costs half as
// much.
template <class In, int Rank, int Count>
CUDA_MDSPAN_INLINE bool is_likely_tiled(const axes<Rank, Count>& order, int k) {
  const unsigned width = order.strides[0][0] == 1 ? order.extents[0] : 0;
  unsigned height = 0, distance = 0;
#pragma unroll
  for (int r = 1; r < Rank; ++r) {
    if (order.strides[k][r] == 1) {
      height = order.extents[r], distance = order.strides[0][r];
    }
  }
  const unsigned side = lesser(width, height);
  if constexpr (are_narrow<In>) {
    return distance > 1 && (side <= threshold::shortest_side ||
                            (side < threshold::short_odd_side && (width | height) % 2 == 1));
  }
  return distance >= threshold::far_distance && side < (Rank > 4 ? 2 : 1) * threshold::shortest_side;
}

} // namespace cuda_mdspan::detail
