"""A refusal's advice leads to the right result. Each test follows it."""

import numpy as np
import pytest
from support import module, to_numpy

import cuda_mdspan as cm

SOURCE = """
__global__ void firsts(const float* const* rows, float* out) { out[threadIdx.x] = rows[threadIdx.x][0]; }
__global__ void copy(const float* x, float* out) { out[threadIdx.x] = x[threadIdx.x]; }
"""


def refusal(launcher, *args):
    with pytest.raises(cm.ArgumentError) as caught:
        launcher(*args)
    return str(caught.value)


def advice(launcher, *args):
    return refusal(launcher, *args).partition("\n")[2]


@pytest.fixture
def copy(target):
    return module(SOURCE, target).get_kernel("copy")[1, 4]


def test_a_list_of_arrays_becomes_an_array_of_their_addresses(target, xp):
    firsts = module(SOURCE, target).get_kernel("firsts")[1, 2]
    rows, out = [xp.full(3, value, np.float32) for value in (5, 7)], xp.zeros(2, np.float32)
    assert "addresses" in advice(firsts, rows, out)
    assert "addresses" in advice(firsts, xp.stack(rows), out)
    addresses = [row.ctypes.data if xp is np else row.data.ptr for row in rows]
    firsts(xp.asarray(addresses, np.uint64), out)
    assert to_numpy(out).tolist() == [5, 7]


def test_a_complex_array_is_viewed_as_floats_and_not_converted(copy, xp):
    x, out = xp.asarray([1 + 2j, 3 + 4j], np.complex64), xp.zeros(4, np.float32)
    assert "view" in advice(copy, x, out)
    copy(x.view(np.float32), out)
    assert to_numpy(out).tolist() == [1, 2, 3, 4]


def test_a_meta_tensor_is_named(copy, target, torch):
    x, out = torch.ones(4, device=target), torch.empty(4, device="meta")
    message = refusal(copy, x, out)
    assert "meta" in message
    assert "dense, strided" not in message
    out = torch.empty_like(out, device=target)
    copy(x, out)
    assert out.tolist() == [1] * 4


@pytest.mark.own_process
def test_a_dtensor_gives_way_to_its_local_tensor(torch):
    distributed = pytest.importorskip("torch.distributed.tensor")
    # This group has one process and opens no socket.
    fake = pytest.importorskip("torch.testing._internal.distributed.fake_pg")
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=fake.FakeStore())
    x = distributed.DTensor.from_local(torch.arange(4.0), distributed.init_device_mesh("cpu", (1,)))
    copy, out = module(SOURCE, "cpu").get_kernel("copy")[1, 4], torch.zeros(4)
    assert "DTensor" in refusal(copy, x, out)
    assert "to_local" in advice(copy, x, out)
    copy(x.to_local(), out)
    assert out.tolist() == [0, 1, 2, 3]


def test_a_deleted_jax_array_is_named(copy, target, xp, jax):
    x, out = jax.device_put(np.ones(4, np.float32), jax.devices(target)[0]), xp.zeros(4, np.float32)
    result = jax.jit(lambda v: v + 1, donate_argnums=0)(x)
    if not x.is_deleted():
        x.delete()
    message = refusal(copy, x, out)
    assert "deleted" in message
    assert "dense, strided" not in message
    copy(result, out)
    assert to_numpy(out).tolist() == [2] * 4
