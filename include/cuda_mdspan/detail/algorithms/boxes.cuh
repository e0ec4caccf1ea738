// Gives each block a box of the arrays in which positions and offsets are 32-bit numbers. For most arrays
// that is the whole.
#pragma once

#include <cuda_mdspan/detail/algorithms/axes.cuh>

namespace cuda_mdspan::detail {

// The blocks that take part, and this one's number among them. A block has a cost before its first
// element, so one that would get only a few is better left out.
struct subgrid {
  unsigned block, blocks;

  // As many of the grid's blocks as give each thread about `each` of n elements, a power of two.
  CUDA_MDSPAN_INLINE subgrid(unsigned n, unsigned each)
      : block(lesser(block_in_grid(), int_max)), blocks(lesser(blocks_in_grid(), int_max)) {
    limit_to(((n - 1) >> bit_width(threads_in_block() * each - 1)) + 1);
  }

  CUDA_MDSPAN_INLINE void limit_to(unsigned most) { blocks = lesser(blocks, most); }

  // Keeps every second block, or fourth, and so on, to leave at most `most`. They are spread over the grid,
  // so that the idle ones come and go while others work.
  CUDA_MDSPAN_INLINE void thin_to(unsigned most) {
    int shift = greater(bit_width(blocks - 1) - bit_width(most), 0);
    shift += ((blocks - 1) >> shift) >= most;
    const bool is_chosen = (block >> shift << shift) == block;
    blocks = ((blocks - 1) >> shift) + 1;
    block = is_chosen ? block >> shift : blocks;
  }

  CUDA_MDSPAN_INLINE bool has_this_block() const { return block < blocks; }
  CUDA_MDSPAN_INLINE unsigned thread() const { return block * threads_in_block() + thread_in_block(); }
  CUDA_MDSPAN_INLINE unsigned threads() const { return blocks * threads_in_block(); }
};

// The elements that a subgrid is sized for. So its threads are fewer than 2^28, and a batch of 8 for each,
// added to any position in a box, fits 32 bits.
template <class Array>
CUDA_MDSPAN_INLINE unsigned count_for_grid(const Array& x, bool is_small) {
  constexpr unsigned most = 1 << 30;
  const count_t count = count_indices(x);
  return is_small ? lesser(unsigned(count), most) : unsigned(lesser(count, count_t{most}));
}

// Leaves a comment in the PTX, from which a launch sizes a variant's grid.
template <int BytesWithBarriers>
CUDA_MDSPAN_INLINE void mark_shares() {
#ifdef __CUDA_ARCH__
  asm volatile("// cuda_mdspan_shares %0 %1 %2 %3" ::"n"(threshold::transform_share),
               "n"(threshold::least_thread_bytes), "n"(threshold::thread_bytes), "n"(BytesWithBarriers));
#endif
}

// The blocks that fill the GPU so many times, at 64 registers.
CUDA_MDSPAN_INLINE unsigned blocks_of_waves(unsigned waves) {
  unsigned processors = 16;
#ifdef __CUDA_ARCH__
  asm("mov.u32 %0, %%nsmid;" : "=r"(processors));
#endif
  return processors * lesser(waves * 1024 >> bit_width(threads_in_block() - 1), 12 * waves);
}

// The size of a job, as each thread's elements if no more threads ran than a large GPU holds at once.
CUDA_MDSPAN_INLINE float load_of(int count) {
  return __fdividef(count, unsigned(lesser(threads_in_grid(), count_t{1} << 17)));
}

template <class Array>
using element_of = typename Array::element_type;

template <class Array>
CUDA_MDSPAN_INLINE element_of<Array>* first_element(const Array& x) {
  static_assert(cuda::std::is_same_v<typename Array::reference, element_of<Array>&>,
                "the array's accessor must give plain references");
  return &x.accessor().access(x.data_handle(), origin_of(x));
}

template <class Array>
CUDA_MDSPAN_INLINE bool has_small_offsets(const Array& x) {
  float bound = 0;
  if constexpr (Array::rank() > 0 && !Array::is_always_exhaustive()) {
#pragma unroll
    for (int r = 0; r < int{Array::rank()}; ++r) {
      bound = detail::add_axis(bound, x.extent(r), stride_of(x, r));
    }
  }
  return fits_box(bound);
}

// Whether the arrays' positions and offsets are 32-bit numbers. A variant knows that of its parameters, if it
// is asked before their extents are compared, after which the optimiser takes one's for another's.
template <class... Arrays>
CUDA_MDSPAN_INLINE bool are_small(const Arrays&... x) {
  return ((detail::has_few_indices(x) & detail::has_small_offsets(x)) & ...);
}

// Rank 0 counts as one axis of length 1.
template <class Array>
inline constexpr int axes_in = Array::rank() > 0 ? Array::rank() : 1;

template <class Lead, class... Others>
using axes_of = axes<axes_in<Lead>, 1 + sizeof...(Others)>;

// The shape and strides of `Count` arrays, the last axis first.
template <int Rank, int Count>
struct wide_axes {
  long long extents[Rank]{1}, strides[Count][Rank]{};

  template <class Lead, class... Others>
  CUDA_MDSPAN_INLINE explicit wide_axes(const Lead& lead, const Others&... others) {
    if constexpr (Lead::rank() > 0) {
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        const long long found[]{stride_of(lead, Rank - 1 - r), stride_of(others, Rank - 1 - r)...};
        extents[r] = lead.extent(Rank - 1 - r);
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          strides[k][r] = found[k];
        }
      }
    }
  }

  CUDA_MDSPAN_INLINE long long offset(int k, const count_t (&index)[Rank]) const {
    long long sum = 0;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      sum += static_cast<long long>(index[r]) * strides[k][r];
    }
    return sum;
  }

  // The axis that reaches farthest, or -1 if the box is small enough.
  CUDA_MDSPAN_INLINE int axis_to_halve() const {
    count_t count = 1, total = 0, farthest = 0;
    int axis = 0;
#pragma unroll
    for (int r = 0; r < Rank; ++r) {
      count_t longest = 1;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        longest |= magnitude(strides[k][r]); // At least the largest, and less than twice that.
      }
      const count_t reach = (extents[r] - 1) * longest;
      axis = reach > farthest ? r : axis;
      farthest = reach > farthest ? reach : farthest;
      total += reach;
      count *= extents[r];
    }
    return (count | total) > int_max ? axis : -1;
  }
};

// Halves the box, and the subgrid with it, until the box is small or this block is alone in it.
template <int Rank, int Count, cuda::std::size_t... K, class Small, class Single, class... T>
CUDA_MDSPAN_INLINE void visit_box(wide_axes<Rank, Count> box, subgrid grid, bool is_small,
                                  cuda::std::index_sequence<K...>, Small& small, Single& single, T*... base) {
  int axis = -1;
  if (!is_small) {
#pragma unroll 1
    while ((axis = box.axis_to_halve()) >= 0 && grid.blocks > 1) {
      const bool upper = grid.block % 2;
      grid.block /= 2;
      grid.blocks = (grid.blocks + !upper) / 2;
#pragma unroll
      for (int r = 0; r < Rank; ++r) {
        const long long skipped = r == axis && upper ? box.extents[r] - box.extents[r] / 2 : 0;
        box.extents[r] -= r == axis && !upper ? box.extents[r] / 2 : skipped;
        ((base += skipped * box.strides[K][r]), ...);
      }
    }
  }
  if (axis < 0) {
    return small(axes<Rank, Count>(box.extents, box.strides), grid, base...);
  }
  index_space<count_t, Rank>(box.extents)
      .visit(thread_in_block(), threads_in_block(),
             [&](position<count_t, Rank> at) { single(base[box.offset(K, at.index)]...); });
}

// Shares arrays that are not empty out over the blocks. Each calls small(axes, subgrid, address...) for its
// box, or, where there are too few blocks for small boxes, single(element...) for each of its elements.
template <class Small, class Single, class Lead, class... Others>
CUDA_MDSPAN_INLINE void visit_boxes(const subgrid& grid, bool is_small, Small small, Single single,
                                    const Lead& lead, const Others&... others) {
  const wide_axes<axes_in<Lead>, 1 + sizeof...(Others)> whole(lead, others...);
  visit_box(whole, grid, is_small, cuda::std::index_sequence_for<Lead, Others...>{}, small, single,
            first_element(lead), first_element(others)...);
}

} // namespace cuda_mdspan::detail
