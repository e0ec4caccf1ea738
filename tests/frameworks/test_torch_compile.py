"""The line that launches a kernel eagerly does the same under torch.compile."""

import collections
import dataclasses
import sys

import numpy as np
import pytest
from cuda.core import LaunchConfig
from support import module
from torch_kernels import VARIABLES, compile_whole, kernel

import cuda_mdspan as cm

Line = collections.namedtuple("Line", "bias coefficients x")


@dataclasses.dataclass
class LineClass:
    x: object
    coefficients: object
    bias: object = None


@pytest.fixture
def x(torch, target):
    return torch.arange(70.0, device=target)


def test_every_form_of_launch_serves_every_size_from_one_graph(torch, target):
    twice, result = kernel("twice", target), cm.output()
    kept, config = twice.forall("n"), LaunchConfig(grid=4, block=64)

    def forms(x):
        n = x.shape[0]
        y = torch.empty_like(x)
        assert twice[(n + 31) // 32, 32](x, y) is None
        return [
            y,
            twice["n", 1, None, 16](x, cm.output()),
            twice.forall(n, block=32)(x, cm.output(n)),
            twice.grid_stride()(x, y=cm.output(x.shape, dtype=np.float32)),
            kept(y=result, x=x),
            cm.launch(None, config, twice, x, cm.output(dtype=torch.float32), order_streams=False),
        ]

    compiled, counter = compile_whole(forms, "inductor", dynamic=True)
    for n in (70, 5, 200):
        x = torch.rand(n, device=target)
        torch.testing.assert_close(compiled(x), [2 * x] * 6)
    assert counter.frame_count == 1


def test_a_launcher_from_outside_keeps_its_geometry(torch, target):
    geometry, x = kernel("geometry", target), torch.zeros(5, 7, device=target)
    compiled, _ = compile_whole(lambda launcher: launcher(x, cm.output()))
    for launcher, expected in [
        (geometry[(2, 3), (4, 1, 2)], [2, 3, 1, 4, 1, 2]),
        (geometry[(3, 3), (4, 1, 2)], [3, 3, 1, 4, 1, 2]),
        (geometry[("2*m*n", "m"), "n"], [70, 5, 1, 7, 1, 1]),
        (geometry.forall(("n", 9), block=(2, 4)), [4, 3, 1, 2, 4, 1]),
        (geometry.grid_stride(block=8), [5, 1, 1, 8, 1, 1]),
    ]:
        assert compiled(launcher).tolist() == expected


def test_a_launch_config_is_read_at_every_call(torch, target):
    geometry, x = kernel("geometry", target), torch.zeros(5, 7, device=target)
    config = LaunchConfig(grid=2, block=3)
    compiled, _ = compile_whole(lambda: cm.launch(None, config, geometry, x, cm.output()))
    assert compiled().tolist() == [2, 1, 1, 3, 1, 1]
    config.grid = (4, 5, 1)
    assert compiled().tolist() == [4, 5, 1, 3, 1, 1]


def test_a_launch_that_has_no_other_effects_is_one_operator(torch, target, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    twice = kernel("twice", target).forall("n")
    graph = make_fx(lambda x, y: twice(x, y))(x, x.clone())
    assert graph.code.count("torch.ops.") == 1


@pytest.mark.gpu
def test_clusters_are_kept(torch):
    source = """__global__ void sizes(const float* x, unsigned* out) {
      out[0] = gridDim.x, out[1] = __clusterSizeInBlocks();
    }"""
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs clusters")
    sizes, config = module(source).get_kernel("sizes"), LaunchConfig(grid=3, block=1, cluster=2)
    compiled, _ = compile_whole(lambda x: cm.launch(None, config, sizes, x, cm.output(2)), dynamic=True)
    assert compiled(torch.ones(1, device="cuda")).tolist() == [6, 2]


def test_structs_take_dicts_dataclasses_and_tuples(torch, target, x):
    evaluate, bias = kernel("evaluate", target).grid_stride(), torch.ones(1, device=target)

    def structs(x, outside):
        lines = [{"coefficients": (2, 3.0), "x": x, "bias": None}, LineClass(x, [2, 3]), (x, (2, 2), bias)]
        return [evaluate(line, cm.output()) for line in [*lines, Line(bias, (2, 2), x), outside]]

    torch.testing.assert_close(compile_whole(structs)[0](x, LineClass(x, (2.0, 3.0))), [2 * x + 3] * 5)


def test_results_have_the_shapes_types_and_order_of_eager_ones(torch, target):
    split, negate, columns, swap, scale = (
        kernel(name, target).grid_stride() for name in ("split", "negate", "to_columns", "swap_xy", "scale")
    )

    def results(x):
        flat = x.flatten()
        return [
            *split(cm.output(), flat, cm.output()),
            negate(x=x, y=cm.output()),
            negate(flat, cm.output(), flat.shape[0]),
            columns(x, cm.output()),
            swap(x[:, :2].contiguous(), cm.output()),
            scale(x.double()[None], 3, cm.output()),
        ]

    compiled, counter = compile_whole(results, dynamic=True)
    for shape in ((3, 4), (5, 6)):
        x = 9 * torch.rand(shape, device=target)
        torch.testing.assert_close(compiled(x), results(x), check_stride=True)
    assert counter.frame_count == 1


def test_fills(torch, target, x):
    axpy = kernel("axpy", target).grid_stride()

    def filled(x, start):
        return axpy(2.0, x, cm.output(fill=1)), axpy(2.0, x, cm.output(fill=start))

    start = torch.ones_like(x)
    torch.testing.assert_close(compile_whole(filled)[0](x, start), (2 * x + 1,) * 2)
    assert start.eq(1).all()


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_float_may_change_at_every_call(torch, target, x, backend):
    axpy = kernel("axpy", target).grid_stride()
    compiled, counter = compile_whole(lambda a, x: axpy(a, x, cm.output(fill=a)), backend, dynamic=True)
    compiled(0.5, x)
    graphs = counter.frame_count
    for a in (0.1, 1e-30, -3.0, 1 / 3):
        assert torch.equal(compiled(a, x), axpy(a, x, cm.output(fill=a)))
    assert counter.frame_count == graphs


def test_numpy_scalars_keep_their_values(torch, target, x):
    axpy = kernel("axpy", target).grid_stride()
    compiled, _ = compile_whole(
        lambda a, x: axpy(np.float32(2), axpy(a, x, cm.output(fill=0)), cm.output(fill=0))
    )
    for a in (3, 4):
        torch.testing.assert_close(compiled(np.float32(a), x), 2 * a * x)


def test_writes_happen_in_order_and_reach_views_and_inputs(torch, target):
    axpy = kernel("axpy", target).grid_stride()

    def update(a):
        before = a.sum()
        axpy(1.0, a[0], a[1])
        between = a * 1
        column = a[:, 2]
        axpy(2.0, column, column)
        return before, between, a.sum()

    ours, eager = (torch.arange(12.0, device=target).reshape(3, 4) for _ in range(2))
    torch.testing.assert_close((*compile_whole(update, "inductor")[0](ours), ours), (*update(eager), eager))


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [(lambda x: x.double(), "needs float32 elements"), (lambda x: x[1:], "argument 1 .* with shape")],
    ids=["dtype", "shape"],
)
def test_a_wrong_argument_is_refused_while_tracing(torch, target, x, spoil, fault):
    twice = kernel("twice", target).forall("n")
    compiled, counter = compile_whole(lambda x, y: twice(x, y))
    with pytest.raises(RuntimeError, match=fault):
        compiled(x, spoil(x.clone()))
    assert counter.frame_count == 0
    with pytest.raises(cm.ArgumentError, match=fault):
        compile_whole(lambda x, y: twice(x, y), fullgraph=False)[0](x, spoil(x.clone()))


def test_the_real_arrays_are_checked_when_the_graph_runs(torch, target):
    swap, memory = kernel("swap_xy", target).grid_stride(), torch.zeros(9, device=target)
    compiled, _ = compile_whole(lambda x: swap(x, cm.output()))
    compiled(memory[:8].view(4, 2).detach())
    with pytest.raises(cm.ArgumentError, match="align"):
        compiled(memory[1:].view(4, 2).detach())


def test_what_no_graph_can_hold_runs_between_graphs(torch, target, x):
    twice, negate = kernel("twice", target), kernel("negate", target).forall(70)
    plain = module("__global__ void one(float* y) { *y = 1; }", target).get_kernel("one")

    def mixed(x, host):
        launcher, result = twice.forall("n"), cm.output(70)
        torch._dynamo.graph_break()
        y = launcher(x + 1, result)
        twice.forall("n")(host, host)
        plain[1, 1](y.data_ptr())
        return negate(y, cm.output(), 70)

    host, expected = np.ones(3, np.float32), -2 * (x + 1)
    expected[0] = -1
    torch.testing.assert_close(compile_whole(mixed, fullgraph=False)[0](x, host), expected)
    assert host.tolist() == [2] * 3
    with pytest.raises(RuntimeError, match="goes into a graph if"):
        compile_whole(lambda: twice.forall("n")(host, host))[0]()


def test_a_launcher_and_an_output_that_leave_a_compiled_function_work_outside(torch, target, x):
    twice = kernel("twice", target)
    _, launcher, result = compile_whole(lambda x: (x + 1, twice.forall("n"), cm.output(fill=0)))[0](x)
    torch.testing.assert_close([launcher(x, result), twice.forall("n")(x, result)], [2 * x] * 2)


def test_modules_that_were_made_alike_keep_their_own_variables(torch, target):
    one, made = torch.ones(1, device=target), [cm.Module(VARIABLES, target=target) for _ in range(2)]
    compiled, _ = compile_whole(lambda multiply: multiply[1, 1](one, cm.output(1)))
    for factor, each in enumerate(made, 2):
        each.set_global("factor", factor)
    assert [compiled(each.get_kernel("multiply")).item() for each in made] == [2, 3]


def test_launches_that_share_only_a_variable_stay_in_order(torch, target):
    made, one = cm.Module(VARIABLES, target=target), torch.ones(1, device=target)
    count, report = made.get_kernel("count")[1, 1], made.get_kernel("report")[1, 1]

    def counting(x):
        first = report(x, cm.output(1))
        count(x)
        second = report(x, cm.output(1))
        count(x)
        return second, first

    assert [each.item() for each in compile_whole(counting, "inductor")[0](one)] == [1, 0]
    assert made.get_global("calls") == 2


def test_an_array_behind_a_variable_is_written_between_graphs(torch, target):
    made, total = cm.Module(VARIABLES, target=target), torch.zeros(1, device=target)
    made.set_global("held", total)
    poke = made.get_kernel("poke")[1, 1]

    def poking(total):
        before = total + 1
        poke(before)
        return total + before

    assert compile_whole(poking, fullgraph=False)[0](total).item() == 2


def differentiable(torch, launcher):
    """For a kernel that multiplies by a number, and so is its own backward."""

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return launcher(x, cm.output())

        @staticmethod
        def backward(context, gradient):
            launcher(gradient.contiguous(), result := gradient.new_empty(gradient.shape))
            return result

    return lambda x: Linear.apply(x)


def twice_within(torch, construct, once):
    """A function that applies `once` twice, inside one of torch's operators that hold a graph."""
    from torch.utils.checkpoint import checkpoint

    region = torch.compiler.nested_compile_region(lambda x: once(x))
    return {
        "cond": lambda x: torch.cond(x.sum() > 0, lambda v: once(once(v)), lambda v: -v, (x,)),
        "while_loop": lambda x: torch.while_loop(
            lambda i, v: i < 2, lambda i, v: (i + 1, once(v)), (x.new_zeros((), dtype=torch.int64), x)
        )[1],
        "region": lambda x: region(region(x)),
        "checkpoint": lambda x: checkpoint(lambda v: once(once(v).abs()), x, use_reentrant=False),
    }[construct]


@pytest.mark.parametrize("construct", ["cond", "while_loop", "region", "checkpoint"])
def test_a_launch_may_be_inside_an_operator_that_holds_a_graph(torch, target, x, construct):
    function = twice_within(torch, construct, differentiable(torch, kernel("twice", target).forall("n")))
    torch.testing.assert_close(compile_whole(function, "inductor")[0](x), 4 * x)
    compile_whole(function)[0](x := (x + 1).requires_grad_()).sum().backward()
    assert x.grad.eq(4).all()


def test_a_kernel_that_reads_a_table_is_checkpointed(torch, target, x):
    source = """__device__ float table[1] = {2};
    __global__ void lookup(const float* x, float* y) { y[blockIdx.x] = table[0] * x[blockIdx.x]; }"""
    lookup = module(source, target).get_kernel("lookup", shapes={"x": "n", "y": "n"})["n", 1]
    once, x = differentiable(torch, lookup), (x + 1).requires_grad_()
    result = compile_whole(twice_within(torch, "checkpoint", once), "inductor")[0](x)
    torch.testing.assert_close([result, *torch.autograd.grad(result.sum(), x)], [4 * x, 4 + 0 * x])


def test_a_launch_that_writes_a_variable_is_refused_in_cond(torch, target, x):
    count = module(VARIABLES, target).get_kernel("count")[1, 1]
    with pytest.raises(RuntimeError, match="Declare const or __constant__"):
        compile_whole(twice_within(torch, "cond", lambda v: (count(v), v + 1)[1]))[0](x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_unsigned_integer_has_all_64_bits(torch, target, backend):
    source = "__global__ void store(unsigned long long seed, long long* y) { *y = seed; }"
    store, y = (
        module(source, target).get_kernel("store")[1, 1],
        torch.zeros(1, dtype=torch.int64, device=target),
    )
    compiled, counter = compile_whole(lambda seed: store(seed, y), backend)
    for seed in (2**63 + 5, 7, 2**64 - 1, 2**63, 2**40 + 3):
        compiled(seed)
        assert y.item() % 2**64 == seed
    assert counter.frame_count == 2


@pytest.mark.own_process
def test_the_result_of_a_collective_is_waited_for(torch, target):
    from torch.distributed import _functional_collectives as collectives

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    twice, x = kernel("twice", target).forall("n"), torch.arange(8.0, device=target)
    for launch in (twice, compile_whole(lambda x, y: twice(x, y))[0]):
        result = collectives.all_reduce(x, "sum", torch.distributed.group.WORLD)
        assert not result.completed
        torch.testing.assert_close(launch(result[2:], cm.output()), 2 * x[2:])
    twice(x, result := collectives.all_reduce(x, "sum", torch.distributed.group.WORLD))
    assert result.completed
    assert result.tolist() == (2 * x).tolist()
    torch.distributed.destroy_process_group()


def test_dynamo_does_not_look_into_the_imported_modules(torch, target, x):
    """Another thread may be changing them."""
    twice = kernel("twice", target)
    guards = torch._dynamo.explain(lambda x: twice.forall("n")(x, cm.output()))(x).out_guards
    assert any("_key" in guard.name for guard in guards)
    assert not [
        guard.name for guard in guards if "sys.modules" in guard.name or "sys'].modules" in guard.name
    ]


@pytest.mark.gpu
def test_the_current_stream_may_be_named(torch):
    twice, x = kernel("twice", "cuda"), torch.rand(70, device="cuda")
    compiled, _ = compile_whole(lambda x: twice[3, 32, torch.cuda.current_stream()](x, cm.output()))
    torch.testing.assert_close(compiled(x), 2 * x)


def test_an_eager_launch_runs_nothing_that_is_there_for_dynamo(target, x):
    twice, config, y = kernel("twice", target), LaunchConfig(grid=1, block=1), x.clone()
    twice[1, 1](x, y)
    files = set()
    sys.setprofile(lambda frame, event, _: files.add(frame.f_code.co_filename))
    try:
        for _ in range(100):  # Python specialises the calls that it makes often.
            twice[1, 1](x, y)
            twice.forall(1)(x, y)
            twice.grid_stride(1)(x, y)
            cm.launch(None, config, twice, x, y)
    finally:
        sys.setprofile(None)
    assert __file__ in files
    assert not [name for name in files if "_frameworks" in name]
