"""One kernel with each of the three standard layouts, and the arrays that each one takes."""

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda/std/mdspan>
using namespace cuda::std;

template <class Layout>
__global__ void row_sums(mdspan<const float, dextents<int, 2>, Layout> x, float* sums) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < x.extent(0)) {
    float sum = 0;
    for (int j = 0; j < x.extent(1); ++j) sum += x(i, j);
    sums[i] = sum;
  }
}
"""
module = cm.Module(SOURCE, target=target)
matrix = xp.arange(48, dtype=np.float32).reshape(6, 8)
arrays = {"x": matrix, "x.T": matrix.T, "x[1:, ::3]": matrix[1:, ::3], "x[::-1]": matrix[::-1]}

# No standard layout has negative strides. For x[::-1] there is cuda_mdspan::view, which takes all four.
TAKES = {"layout_right": ["x"], "layout_left": ["x.T"], "layout_stride": ["x", "x.T", "x[1:, ::3]"]}

for layout, expected in TAKES.items():
    row_sums = module.get_kernel(f"row_sums<cuda::std::{layout}>")
    print(f"\n{layout}")
    taken = []
    for label, x in arrays.items():
        sums = xp.empty(len(x), np.float32)
        try:
            row_sums.forall(len(x))(x, sums)
        except cm.ArgumentError as error:
            print(f"  {label:<12}refused. {str(error).splitlines()[-1]}")
        else:
            np.testing.assert_array_equal(to_numpy(sums), to_numpy(x).sum(axis=1))
            print(f"  {label:<12}{sums}")
            taken.append(label)
    assert taken == expected, f"{layout} took {taken}"

print("\nEvery sum equals NumPy's.")
