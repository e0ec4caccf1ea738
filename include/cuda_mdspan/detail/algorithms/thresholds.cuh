// The numbers that choose and size the algorithms' loops. Each is where one choice overtook another on an
// H100 or an H200, over shapes of 1 to 280 MB. A load is a job's size, as `load_of` gives it.
#pragma once

namespace cuda_mdspan::detail::threshold {

inline constexpr float never = 1e30f;

// A block stays idle unless each of its threads gets so many elements.
inline constexpr int transform_share = 8, reduce_axes_share = 16, reduce_all_share = 64;

// The bytes for each thread of the grid that `grid_stride` gives a variant. Short blocks leave less of a
// launch's end idle, and long ones pay for their start, their barriers and their atomics.
inline constexpr int least_thread_bytes = 32, thread_bytes = 64;
inline constexpr int transform_bytes_with_barriers = 128, reduce_bytes_with_barriers = 512;

// Blocks.
inline constexpr int reduce_all_blocks = 4096; // Each ends with atomics on one address.
inline constexpr int waves_of_sums = 32;    // Any other reduction along axes has one, as its folds collide.
inline constexpr int many_blocks = 1024;    // Tiles leave few of a smaller grid idle.
inline constexpr int tiles_of_a_block = 24; // So many pay for its plan.

// What a thread has in flight.
inline constexpr int row_packs = 2, cell_bytes = 128;
inline constexpr int line_bytes = 64, line_loads = 16; // In a reduction, whichever is less.
inline constexpr int short_lines = 4;
inline constexpr int cached_elements = 1 << 23; // Larger jobs of narrow elements prefetch their rows.

// Neighbouring threads take a patch of 16 x 16 cells, and a warp has 4 of those along the output.
inline constexpr int patch_bits = 4, warp_patch_bits = 2;

// Reductions along axes.
inline constexpr int short_line = 8;    // One thread reduces several of these at once.
inline constexpr int ragged_row = 16;   // So many packs pay for a row's unaligned ends.
inline constexpr int strip_bytes = 256; // A block's run of memory, where that crosses the lines.

// How transform's inputs lie across its output. A distance counts the output's elements between two
// neighbours in an input's memory.
inline constexpr int shortest_side = 16;   // Of a square that is worth its barriers.
inline constexpr int short_odd_side = 100; // Below this, narrow elements at odd addresses are likely tiled.
inline constexpr int near_distance = 32, near_distance_with_sides = 24; // The cache serves single loads.
inline constexpr int far_distance = 2048; // A line has left the cache before its next use.
inline constexpr int little_spread = 8;   // Up to this stride, a warp's loads share their lines.

// Squares, and the share of their places that must be in use.
inline constexpr float squares_only = 48; // Below this load no other loop pays, nor does asking.
inline constexpr float words_in_use = 0.4f;
inline constexpr float wide_in_use = 0.62f; // For elements of 8 bytes, at less than `wide_distance`.
inline constexpr int wide_distance = 96, skewed_width = 256;
inline constexpr float skewed_load = 80, skewed_load_of_halves = 400;
inline constexpr float skewed_in_use = 0.72f, skewed_in_use_of_halves = 0.88f;

// Tiles: the least load for which they pay, and the runs of memory that they need.
inline constexpr float small_load = 64; // Below this, they pay only where single loads miss the cache.
inline constexpr float near_bytes = 128, near_halves = 384, rows_of_bytes = 256;
inline constexpr float far_and_spread = 16, far = 112, short_halves = 384;
inline constexpr float gaps_of_bytes = 96, gaps = 640; // The second is divided by the element's size.
inline constexpr int run = 16, near_run = 256;

// The cost of planning tiles, and of an element in them, where one in a full square costs 1.
inline constexpr float plan = 96;
inline constexpr float tiled_bytes = 0.6f, tiled_halves = 1.4f, tiled_words = 4.2f, tiled_wide = 3;

} // namespace cuda_mdspan::detail::threshold
