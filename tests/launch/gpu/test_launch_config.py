"""What only a GPU has: clusters, cooperative launches, attributes and occupancy."""

import numpy as np
import pytest
from cuda.core import Device, LaunchConfig
from support import HEADER, module

import cuda_mdspan as cm

pytestmark = pytest.mark.gpu

SOURCE = (
    "#include <cooperative_groups.h>\n"
    + HEADER
    + """
namespace cg = cooperative_groups;
__global__ void clusters(unsigned* out) { out[0] = gridDim.x, out[1] = cg::this_cluster().num_blocks(); }
__global__ void __cluster_dims__(2, 1, 1) pairs(unsigned* out) { out[1] = cg::this_cluster().num_blocks(); }
__global__ void mirror(c_view<int, 1> x, c_view<int, 1> y) {
  x(blockIdx.x) = blockIdx.x;
  cg::this_grid().sync();
  y(blockIdx.x) = x(gridDim.x - 1 - blockIdx.x);
}
__global__ void __launch_bounds__(64) narrow(unsigned* out) { out[0] = blockDim.x; }
__global__ void both_shared(int* out, int count) {
  __shared__ int fixed[8192];
  extern __shared__ int dynamic[];
  fixed[count % 8192] = 1, dynamic[count - 1] = count;
  __syncthreads();
  *out = fixed[threadIdx.x + count % 8192] + dynamic[count - 1];
}
template <class T> __global__ void generic(T* out) {}
__global__ void last(view<unsigned char, 1> x) { x(x.extent(0) - 1) = 7; }
__global__ void last_int(view<unsigned char, 1, int> x) {}
"""
)


@pytest.fixture
def get():
    device = Device()
    device.set_current()
    if device.compute_capability < (9, 0):
        pytest.skip("needs clusters")
    return module(SOURCE).get_kernel


@pytest.mark.parametrize("size", [2, 8, 16])
def test_with_clusters_the_grid_counts_clusters(get, cupy, size):
    out = cupy.zeros(2, np.uint32)
    cm.launch(None, LaunchConfig(grid=3, cluster=size, block=1), get("clusters"), out)
    assert out.tolist() == [3 * size, size]


def test_too_large_a_cluster_names_the_limit(get):
    with pytest.raises(cm.LaunchError, match="cluster of 64 blocks exceeds the limit of"):
        cm.launch(None, LaunchConfig(grid=1, cluster=64, block=1), get("clusters"), None)


def test_declared_cluster_dims_are_used_and_checked(get, cupy):
    out = cupy.zeros(2, np.uint32)
    get("pairs")[4, 1](out)
    assert out[1] == 2
    with pytest.raises(cm.LaunchError, match="no multiple of __cluster_dims__"):
        get("pairs")[3, 1](out)
    with pytest.raises(cm.LaunchError, match="declared with __cluster_dims__"):
        cm.launch(None, LaunchConfig(grid=1, cluster=4, block=1), get("pairs"), out)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_cooperative_launch_can_synchronize_its_grid(get, cupy, recorded):
    x, y, graph = cupy.zeros(100, np.int32), cupy.zeros(100, np.int32), cm.Graph()
    config = LaunchConfig(grid=100, block=1, is_cooperative=True)
    cm.launch(graph if recorded else None, config, get("mirror"), x, y)
    graph.launch()
    assert y.tolist() == list(range(100))[::-1]


def test_too_large_a_cooperative_grid_names_the_limit(get, cupy):
    x = cupy.zeros(1, np.int32)
    with pytest.raises(cm.LaunchError, match=r"1000000 blocks exceeds the limit of \d+ that can run at once"):
        cm.launch(None, LaunchConfig(grid=10**6, block=32, is_cooperative=True), get("mirror"), x, x)


@pytest.mark.parametrize(
    "field",
    [
        {"programmatic_stream_serialization": True},
        {"priority": -1},
        {"cluster_scheduling_policy_preference": "SPREAD"},
    ],
    ids=lambda field: next(iter(field)),
)
def test_the_other_fields_of_a_config_launch(get, cupy, field):
    if not hasattr(LaunchConfig, next(iter(field))):
        pytest.skip("this cuda.core has no such field")
    out = cupy.zeros(2, np.uint32)
    cm.launch(None, LaunchConfig(grid=1, cluster=2, block=1, **field), get("clusters"), out)
    assert out.tolist() == [2, 2]


def test_launch_bounds_limit_the_block(get, cupy):
    out = cupy.zeros(1, np.uint32)
    get("narrow").forall(1000)(out)
    assert out[0] == 64
    with pytest.raises(cm.LaunchError, match=r"limit of 64 per block.*__launch_bounds__"):
        get("narrow")[1, 128](out)


def test_static_shared_memory_counts_towards_the_opt_in(get, cupy):
    out = cupy.zeros(1, np.int32)
    get("both_shared").grid_stride(1, block=1, shmem_size=40_000)(out, 10_000)
    assert out[0] == 10_001


def test_attributes_occupancy_and_handle_are_cuda_cores(get):
    assert get("narrow").attributes.max_threads_per_block == 64
    assert get("both_shared").attributes.shared_size_bytes >= 4 * 8192
    assert get("narrow").occupancy.max_potential_block_size(0, 0).max_block_size == 64
    assert int(get("narrow").handle) != int(get("clusters").handle)
    with pytest.raises(cm.Error, match="specialize"):
        _ = get("generic").attributes


def test_more_elements_than_an_int_counts_need_a_wide_index(get, cupy):
    x = cupy.zeros(2**31 + 5, np.uint8)
    get("last")[1, 1](x)
    assert x[-1] == 7
    with pytest.raises(cm.ArgumentError, match="limit of int"):
        get("last_int")[1, 1](x)
