// How arrays are cut into tiles, and where a tile's inputs lie in shared memory.
//
// A tile is a box that may span any number of axes, so that it holds long runs of every array's memory
// however short their axes are. One thread works all this out, in shared memory, once for the block.
#pragma once

#include <cuda_mdspan/detail/algorithms/boxes.cuh>
#include <cuda_mdspan/detail/algorithms/packs.cuh>
#include <cuda_mdspan/detail/algorithms/storage.cuh>

namespace cuda_mdspan::detail {

// An element's offset in each array, and its byte in shared memory for each input.
template <int Count>
struct place {
  int offsets[Count], slots[Count];

  CUDA_MDSPAN_INLINE void add(const place& step, int times) {
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      offsets[k] += unsigned(step.offsets[k]) * times, slots[k] += unsigned(step.slots[k]) * times;
    }
  }
};

// Some of a tile's axes, the fastest first.
template <int Rank, int Count>
struct axis_list {
  int count, last;   // Without axes, `last` is Rank, which stands for an axis of one index.
  int period;        // A tile's positions along all but the last axis.
  place<Count> unit; // The last axis's, kept here to spare every thread a look-up.
  unsigned char at[Rank];

  CUDA_MDSPAN_INLINE void clear() { count = 0, last = Rank, period = 1; }
};

// Exact for numbers below 65,536.
CUDA_MDSPAN_INLINE unsigned reciprocal_of(unsigned divisor) { return ~0u / divisor; }
CUDA_MDSPAN_INLINE int quotient(int number, unsigned reciprocal) { return __umulhi(number + 1, reciprocal); }

// So many threads share a row that is copied in words of less than 16 bytes.
inline constexpr int small_word_lanes = 8;

// The first of the `Count` arrays is the output.
template <int Rank, int Count>
struct tiling {
  using list = axis_list<Rank, Count>;
  static constexpr unsigned all_positions = 1 << 19; // More than any tile has.

  struct axis {
    int extent;
    int span, step, tiles; // A tile has up to `span` indices, and the next starts `step` further on.
    unsigned weight;       // A tile's number rises by this much from one tile to the next.
    unsigned reciprocal;   // Of the span.
    place<Count> unit;
  } axes[Rank + 1];

  // A tile of an array is rows, each of which is one run of memory.
  struct array {
    list by_stride, run, rows;
    int stride;     // Along the run.
    int origin;     // The slot of the tile's first element.
    int word;       // The bytes of one copy into shared memory.
    int lane_shift; // 1 << lane_shift threads share a row.
  } arrays[Count];

  // While the block works on one tile, the next is located.
  struct tile {
    int starts[Rank + 1], sizes[Rank + 1];
    int offsets[Count], lengths[Count], rows[Count]; // For each array: its corner, its run, and how many.
  } tiles[2];

  unsigned tile_count;
  int volume, most_volume; // A tile's positions.

  CUDA_MDSPAN_INLINE int stride(int k, int r) const { return axes[r].unit.offsets[k]; }
  CUDA_MDSPAN_INLINE int positions(const list& of) const { return of.period * axes[of.last].span; }
  CUDA_MDSPAN_INLINE bool is_cut(int r) const { return axes[r].span < axes[r].extent; }

  CUDA_MDSPAN_INLINE void append(list& to, int r) {
    to.period = positions(to);
    to.last = to.at[to.count++] = r;
  }

  CUDA_MDSPAN_INLINE void close(list& done) { done.unit = axes[done.last].unit; }

  CUDA_MDSPAN_INLINE void start(const detail::axes<Rank, Count>& order) {
    axes[Rank] = {1, 1, 1, 1, 1, ~0u, {}};
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      int count = 0;
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        axes[r].extent = order.extents[r];
        axes[r].unit.offsets[k] = order.strides[k][r];
        arrays[k].by_stride.at[order.place_by_stride(k, r)] = r;
        count += order.strides[k][r] != 0;
      }
      arrays[k].by_stride.count = count;
    }
  }

  // Starts again from a tile of one element.
  CUDA_MDSPAN_INLINE void reset(int capacity) {
    volume = 1, most_volume = capacity;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      axes[r].span = 1;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        axes[r].unit.slots[k] = 0;
      }
    }
  }

  // Widens the tile along these axes in turn, until it has about `wanted` positions there or is full. An axis
  // is cut into equal parts, where possible after a multiple of `granule` positions.
  __device__ __noinline__ void widen(const list& along, unsigned wanted, unsigned granule) {
    unsigned run = 1;
#pragma unroll 1
    for (int i = 0; i < along.count && run < wanted; ++i) {
      axis& x = axes[along.at[i]];
      const unsigned extent = x.extent, old = x.span, others = divide_small(volume, old);
      const unsigned enough = divide_small_up(wanted, run),
                     room = lesser(divide_small(most_volume, others), extent);
      unsigned span = lesser(extent <= enough + enough / 2 ? extent : enough, room);
      if (span < extent) {
        const unsigned multiple = greater(granule >> (__ffs(run) - 1), 1u);
        const unsigned mask = span >= multiple ? multiple - 1 : 0;
        span &= ~mask;
        if (extent < 32 * span) {
          span = (divide_small_up(extent, divide_small_up(extent, span)) + mask) & ~mask;
        }
      }
      x.span = span = greater(span, old);
      volume = others * span;
      run *= span;
      if (span < extent && enough <= room) {
        break;
      }
    }
  }

  // Sorts the tile's axes into array k's run and rows. The run takes no further axis once
  // `is_enough(length)`.
  template <class IsEnough>
  CUDA_MDSPAN_INLINE void find_run(int k, bool may_have_gaps, IsEnough is_enough) {
    array& a = arrays[k];
    a.run.clear(), a.rows.clear();
    a.stride = 1;
    bool is_open = true;
#pragma unroll 1
    for (int i = 0; i < a.by_stride.count; ++i) {
      const int r = a.by_stride.at[i];
      if (axes[r].span > 1) {
        if (is_open && a.run.count == 0 && (may_have_gaps || stride(k, r) == -1)) {
          a.stride = stride(k, r);
        }
        is_open &= stride(k, r) == static_cast<long long>(a.stride) * positions(a.run);
        append(is_open ? a.run : a.rows, r);
        is_open &= !is_cut(r) && !is_enough(positions(a.run));
      }
    }
  }

  // Gives input k shared memory from byte `first` on, and returns where that ends.
  //
  // An element keeps its place within a word, so that rows are copied as whole words at any address. Rows lie
  // an odd number of words apart, which spreads a column over the banks. Words of 16 bytes take fewer
  // instructions, and those of 4 less padding.
  __device__ __noinline__ int lay_out(int k, int size, int alignment, int first) {
    array& a = arrays[k];
    // Where neighbouring threads read across the run, it is cut wherever they would meet in one bank.
    const bool is_across = a.by_stride.at[0] != 0;
    find_run(k, false, [&](int length) { return is_across && length * size % 64 == 0; });
    const int length = positions(a.run) * size;
    const int word = a.word = greater(alignment, length >= (is_across ? 256 : 48) ? 16 : 4), mask = word - 1;
    int pitch = a.stride * size;
#pragma unroll 1
    for (int i = 0; i < a.run.count; ++i) {
      axes[a.run.at[i]].unit.slots[k] = pitch;
      pitch *= axes[a.run.at[i]].span;
    }
    pitch = length + word - alignment;
#pragma unroll 1
    for (int i = 0; i < a.rows.count; ++i) {
      axis& x = axes[a.rows.at[i]];
      pitch += (unsigned(x.unit.offsets[k]) * size - pitch) & mask;
      pitch += pitch >= sector_bytes && (pitch & (2 * word - 1)) == 0 ? word : 0;
      x.unit.slots[k] = pitch;
      pitch *= x.span;
    }
    close(a.rows);
    a.origin = first + (a.stride < 0 ? (length - size + mask) & ~mask : 0);
    a.lane_shift = lesser(word < 16 ? bit_width(small_word_lanes - 1) : bit_width(length / 16 / 4),
                          bit_width(threads_in_block()) - 1);
    return (first + pitch + 2 * mask + alignof(temp_storage) - 1) & -alignof(temp_storage);
  }

  // Lets tiles meet edge to edge.
  CUDA_MDSPAN_INLINE void finish() {
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      axes[r].step = axes[r].span, axes[r].weight = 0;
      axes[r].tiles = divide_up(axes[r].extent, axes[r].span);
      axes[r].reciprocal = reciprocal_of(axes[r].span);
    }
    tiles[0].starts[Rank] = tiles[1].starts[Rank] = 0;
    tile_count = tiles[0].sizes[Rank] = tiles[1].sizes[Rank] = 1;
  }

  // Makes axis r the slowest so far in the numbering of tiles, unless it has its place.
  CUDA_MDSPAN_INLINE void number_along(int r) {
    if (axes[r].weight == 0) {
      axes[r].weight = tile_count;
      tile_count *= axes[r].tiles;
    }
  }

  CUDA_MDSPAN_INLINE void locate(tile& found, unsigned number) const {
    place<Count> corner{};
#pragma unroll 1
    for (int r = 0; r < Rank; ++r) {
      const axis x = axes[r];
      const int start = x.tiles > 1 ? number / x.weight % x.tiles * x.step : 0;
      found.starts[r] = start, found.sizes[r] = lesser(x.span, x.extent - start);
      corner.add(x.unit, start);
    }
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      found.offsets[k] = corner.offsets[k];
      found.lengths[k] = arrays[k].run.period * found.sizes[arrays[k].run.last];
      found.rows[k] = arrays[k].rows.period * found.sizes[arrays[k].rows.last];
    }
  }
};

} // namespace cuda_mdspan::detail
