"""The kernel prints the address, extents and strides that it received, and they are the array's own."""

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = r"""
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

__global__ void inspect(view<const float, 2, long long> x, view<long long, 1> seen) {
  seen(0) = reinterpret_cast<long long>(x.data_handle());
  seen(1) = x.extent(0), seen(2) = x.extent(1);
  seen(3) = x.stride(0), seen(4) = x.stride(1);
  printf("  kernel: address 0x%llx, extents (%lld, %lld), strides (%lld, %lld)\n",
         seen(0), seen(1), seen(2), seen(3), seen(4));
}
"""
inspect = cm.Module(SOURCE, target=target).get_kernel("inspect")
matrix = xp.zeros((6, 8), np.float32)
arrays = {
    "x": matrix,
    "x.T": matrix.T,
    "x[1:5, ::3]": matrix[1:5, ::3],
    "x[::-1]": matrix[::-1],
    "broadcast_to(x[2], (4, 8))": xp.broadcast_to(matrix[2], (4, 8)),
}

for label, x in arrays.items():
    address = x.data.ptr if target == "cuda" else x.ctypes.data
    strides = tuple(stride // x.itemsize for stride in x.strides)  # An mdspan counts elements, not bytes.
    print(f"\n{label}\n  array:  address {address:#x}, extents {x.shape}, strides {strides}", flush=True)

    seen = xp.zeros(5, np.int64)
    inspect[1, 1](x, seen)
    np.testing.assert_array_equal(to_numpy(seen), [address, *x.shape, *strides])

print("\nThe kernel saw each array in place, with no copy.")
