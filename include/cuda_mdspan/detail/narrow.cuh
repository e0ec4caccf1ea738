// Bounds on an array's offsets, which a variant assumes of its parameters and which other code then tests.
//
// They are floats, since the optimiser does not rearrange those, and so can see that a test is the
// assumption. A launch assumes them up to 2.0e9, and an int holds 2.14e9, so rounding cannot matter.
#pragma once

namespace cuda_mdspan::detail {

__device__ __forceinline__ float add_axis(float bound, long long extent, long long stride) {
  return bound + float(extent) * fabsf(float(stride));
}

__device__ __forceinline__ float count_axis(float count, long long extent) { return count * float(extent); }

// The test of a view's indexing. cuda_mdspan/_reflect/outline.py looks for the number, to find one that was
// not removed.
__device__ __forceinline__ bool fits_int(float bound) { return bound < 2.1e9f; }

// The test of the algorithms, which costs little if it is left.
__device__ __forceinline__ bool fits_box(float bound) { return bound < 2.05e9f; }

} // namespace cuda_mdspan::detail
