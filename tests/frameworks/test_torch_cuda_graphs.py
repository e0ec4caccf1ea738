"""Launches in the CUDA graphs that torch.compile records."""

import pytest
from support import module
from torch_kernels import SOURCE, VARIABLES, kernel

import cuda_mdspan as cm


@pytest.mark.parametrize("check_bounds", [False, True])
def test_a_launch_with_bounds_checks_is_marked_for_cuda_graphs_to_leave_out(torch, check_bounds):
    from torch.fx.experimental.proxy_tensor import make_fx

    twice = module(SOURCE, "cuda", check_bounds).get_kernel("twice").forall("n")
    with torch._subclasses.FakeTensorMode():
        graph = make_fx(lambda x, y: twice(x, y))(*[torch.empty(3, device="cuda") for _ in range(2)]).graph
    [launch] = [node.target for node in graph.nodes if node.op == "call_function"]
    assert (torch.Tag.cudagraph_unsafe in launch.tags) == check_bounds


@pytest.mark.gpu
def test_reduce_overhead_leaves_out_a_launch_with_bounds_checks(torch):
    twice = module(SOURCE, "cuda", True).get_kernel("twice").forall("n")
    torch.compiler.reset()
    compiled = torch.compile(lambda x: twice(x + 1, cm.output()) + 1, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        x = torch.rand(100, device="cuda")
        torch.testing.assert_close(compiled(x), 2 * x + 3)


@pytest.mark.gpu
def test_reduce_overhead_replays_launches_with_new_inputs(torch):
    twice, axpy = kernel("twice", "cuda").forall("n"), kernel("axpy", "cuda").grid_stride()
    torch.compiler.reset()
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    compiled = torch.compile(
        lambda x: axpy(3.0, twice(x + 1, cm.output()), cm.output(fill=1)),
        fullgraph=True,
        mode="reduce-overhead",
    )
    for _ in range(5):
        x = torch.rand(100, device="cuda")
        torch.testing.assert_close(compiled(x), 6 * (x + 1) + 1)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@pytest.mark.gpu
def test_reduce_overhead_does_not_replay_an_old_float(torch):
    axpy = kernel("axpy", "cuda").grid_stride()
    torch.compiler.reset()
    compiled = torch.compile(
        lambda a, x: axpy(a, x + 1, cm.output(fill=0)) + 1, fullgraph=True, mode="reduce-overhead"
    )
    for a in (0.5, 1.5, 2.5, 3.5, 4.5, 5.5):
        x = torch.rand(100, device="cuda")
        torch.testing.assert_close(compiled(a, x), a * (x + 1) + 1)


@pytest.mark.gpu
def test_reduce_overhead_replays_a_launch_that_writes_only_a_variable(torch):
    made = cm.Module(VARIABLES)
    count = made.get_kernel("count")[1, 1]
    torch.compiler.reset()
    compiled = torch.compile(lambda x: (count(x), x + 1)[1], fullgraph=True, mode="reduce-overhead")
    for _ in range(5):
        compiled(torch.ones(1, device="cuda"))
    assert made.get_global("calls") == 5
