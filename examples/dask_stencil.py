"""A stencil over the chunks of a Dask array, in worker processes that get the kernel by pickle."""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from scipy import ndimage

import cuda_mdspan as cm

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::axis, cuda_mdspan::shaped;

__constant__ double weights[3][3];

// The rim of x is the overlap with the neighbouring chunks, so out is smaller by 2 each way.
__global__ void stencil(shaped<const double, 'h', 'w'> x, shaped<double, axis<'h'> - 2, axis<'w'> - 2> out) {
  cuda_mdspan::for_each_index(out.extents(), [&](auto i, auto j) {
    double sum = 0;
    for (int di = 0; di < 3; ++di)
      for (int dj = 0; dj < 3; ++dj) sum += weights[di][dj] * x(i + di, j + dj);
    out(i, j) = sum;
  });
}
"""
SOBEL = np.array([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])


def apply_stencil(chunk: np.ndarray, kernel: cm.Kernel) -> np.ndarray:
    """Runs in a worker. On the GPU, the launch copies the chunk there and the result back."""
    return kernel.grid_stride()(chunk, cm.output())


def main() -> None:
    target = "cuda" if cm.gpu_available() else "cpu"
    if target == "cpu":
        print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    module = cm.Module(SOURCE, target=target)
    module.set_global("weights", SOBEL)  # The value travels with the pickled kernel.

    field = np.random.default_rng(0).standard_normal((600, 400))
    chunks = da.from_array(field, chunks=200)
    edges = da.overlap.overlap(chunks, depth=1, boundary="periodic").map_blocks(
        apply_stencil, chunks=chunks.chunks, meta=field[:0, :0], kernel=module.get_kernel("stencil")
    )
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        result = edges.compute()

    np.testing.assert_allclose(result, ndimage.correlate(field, SOBEL, mode="wrap"), atol=1e-12)
    print(f"{chunks.npartitions} chunks, filtered in worker processes, equal SciPy's answer.")


if __name__ == "__main__":
    main()
