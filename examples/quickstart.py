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
using cuda_mdspan::shaped;

__global__ void axpy(float a, shaped<const float, 'm', 'n'> x, shaped<const float, 'm', 'n'> y,
                     shaped<float, 'm', 'n'> out) {
  cuda_mdspan::transform(out, [=](float p, float q) { return a * p + q; }, x, y);
}
"""
axpy = cm.Module(SOURCE, target=target).get_kernel("axpy")
print(axpy)

x = xp.arange(24, dtype=np.float32).reshape(4, 6)[::-1, ::2].T
y = xp.ones((3, 4), np.float32)
out = axpy.grid_stride()(2.0, x, y, cm.output())

np.testing.assert_array_equal(to_numpy(out), 2 * to_numpy(x) + 1)
print(f"\n2 x + 1, where x is reversed, sliced and transposed, equals NumPy's answer:\n{out}")

# The signature is a contract, and each launch is checked against it.
for mistake, wrong in {"dtype": x.astype(np.float64), "shape": x[:2]}.items():
    try:
        axpy.grid_stride()(2.0, wrong, y, out)
    except cm.ArgumentError as error:
        print(f"\nA wrong {mistake} is refused before anything runs:\n{error}")
    else:
        raise SystemExit(f"An array of the wrong {mistake} was taken.")
