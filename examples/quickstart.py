"""Pass sliced, transposed and reversed arrays straight to a CUDA C++ kernel."""

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

__global__ void axpy(float a, view<const float, 2> x, view<float, 2> y) {
  cuda_mdspan::for_each_index(y.extents(), [&](auto i, auto j) { y(i, j) += a * x(i, j); });
}
"""
axpy = cm.Module(SOURCE, target=target).get_kernel("axpy")
print(axpy)

x = xp.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::2].T
y = xp.ones((3, 4), np.float32)
axpy.forall(y.size)(2.0, x, y)

np.testing.assert_array_equal(to_numpy(y), 2 * to_numpy(x) + 1)
print(f"\n2 x + 1, where x is reversed, sliced and transposed, equals NumPy's answer:\n{y}")

# The parameter types are a contract, and each launch is checked against it.
try:
    axpy.forall(y.size)(2.0, x.astype(np.float64), y)
except cm.ArgumentError as error:
    print(f"\nA wrong argument is refused before anything runs:\n{error}")
else:
    raise SystemExit("A float64 array was taken for a float32 one.")
