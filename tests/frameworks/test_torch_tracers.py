"""torch.export and the other tracers either keep a launch, or refuse it and name the way out."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from cuda.core.utils import StridedMemoryView
from support import module
from torch_kernels import SOURCE, kernel

import cuda_mdspan as cm

MAKE = """
import torch
import cuda_mdspan as cm
source = "__global__ void next(const float* x, float* y) { y[blockIdx.x] = x[blockIdx.x] + 1; }"
kernel = cm.Module(source, target=target).get_kernel("next", shapes={"x": "n", "y": "n"})
"""
LOAD = """
program = torch.export.load(path).module()
assert program(torch.arange(3.0, device=target)).tolist() == [1, 2, 3]
"""


@pytest.fixture
def x(torch, target):
    return torch.arange(70.0, device=target)


@pytest.fixture
def twice(target):
    return kernel("twice", target).forall("n")


def export(torch, function, x, strict=False):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(
        Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("n", max=999)}], strict=strict
    )


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_serves_other_sizes(torch, target, x, strict):
    twice, axpy = kernel("twice", target), kernel("axpy", target).grid_stride()

    def model(x):
        y = twice[(x.shape[0] + 31) // 32, 32](x, cm.output(x.shape))
        axpy(y=y, x=x, a=3.0)
        return twice.forall(x.shape[0])(y, cm.output())

    program, other = export(torch, model, x, strict), torch.rand(300, device=target)
    for each in (program, program.run_decompositions()):
        torch.testing.assert_close(each.module()(other), 10 * other)


def test_a_saved_program_runs_in_a_process_that_has_made_the_kernel(torch, target, x, tmp_path):
    names, path = {"target": target}, tmp_path / "next.pt2"
    exec(MAKE, names)
    torch.export.save(export(torch, lambda x: names["kernel"]["n", 1](x, cm.output()), x), path)
    other = MAKE.replace("+ 1", "+ 2")
    refused = (
        f"import pytest\nwith pytest.raises(cm.Error, match='has not made that kernel'):\n  exec({LOAD!r})"
    )
    script = f"import sys; target, path = sys.argv[1:]\n{other}\n{refused}\n{MAKE}\n{LOAD}"
    subprocess.run([sys.executable, "-c", script, target, path], check=True, timeout=120)


@pytest.mark.parametrize(
    "options", [{}, {"pre_dispatch": True}, {"tracing_mode": "fake"}, {"tracing_mode": "symbolic"}], ids=str
)
def test_make_fx_keeps_the_launch(torch, target, x, twice, options):
    from torch.fx.experimental.proxy_tensor import make_fx

    axpy = kernel("axpy", target).grid_stride()

    def model(x):
        y = torch.zeros_like(x)
        axpy(np.float32(3), x, y)
        axpy(ctypes.c_double(1), x, y)
        return twice(y, cm.output())

    torch.testing.assert_close(make_fx(model, **options)(x)(x + 1), 8 * (x + 1))


def test_make_fx_refuses_what_its_graph_would_lack(torch, target, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    twice, negate = kernel("twice", target), module(SOURCE, target).get_kernel("negate")[1, 1]
    view = StridedMemoryView.from_any_interface(x, stream_ptr=-1)
    with cm.Graph() as graph:
        twice[1, 1, graph](x, x.clone())
        for function, fault in [
            (
                lambda x: twice[1, 1](x, np.zeros(70, np.float32)),
                "numpy.ndarray, which a graph of torch cannot",
            ),
            (lambda x: negate(x, x.data_ptr(), 70), "an address"),
            (lambda x: twice[1, 1](view, view), "is tracing this call"),
            (lambda x: graph.launch(), "not in a Graph"),
        ]:
            with pytest.raises(cm.ArgumentError, match=fault):
                make_fx(function)(x)


def test_fake_tensors_are_checked_and_give_fake_results(torch, target, twice):
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(2**33, device=target)
        assert twice(x, cm.output()).shape == x.shape
        with pytest.raises(cm.ArgumentError, match="needs float32 elements"):
            twice(x.double(), x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*")
def test_jit_trace_needs_an_autograd_function(torch, x, twice):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return twice(x, cm.output())

    with pytest.raises(cm.ArgumentError, match=r"Use torch\.export"):
        torch.jit.trace(lambda x: twice(x, cm.output()), x)
    torch.testing.assert_close(torch.jit.trace(lambda x: Twice.apply(x), x)(x + 1), 2 * x + 2)


def test_vmap_and_grad_need_an_autograd_function(torch, x, twice):
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda x: twice(x, cm.output()))
        setup_context = staticmethod(lambda context, inputs, output: None)
        backward = staticmethod(lambda context, gradient: 2 * gradient)
        vmap = staticmethod(lambda info, axes, x: (Twice.apply(x.flatten()).view_as(x), axes[0]))

    rows = x.view(7, 10)
    for transform in (torch.vmap, torch.func.grad, torch.func.functionalize):
        with pytest.raises(cm.ArgumentError, match=r"torch\.autograd\.Function"):
            transform(lambda x: twice(x.flatten(), cm.output()).sum())(rows)
    torch.testing.assert_close(torch.vmap(Twice.apply)(rows), 2 * rows)
    assert torch.func.grad(lambda x: Twice.apply(x).sum())(x).eq(2).all()


def test_a_mode_that_only_watches_changes_nothing(torch, x, twice):
    from torch.utils.flop_counter import FlopCounterMode

    host = np.zeros(70, np.float32)
    with FlopCounterMode(display=False):
        twice(x, host)
    assert host.tolist() == (2 * x).tolist()


def test_a_custom_op_that_launches_is_traced_as_itself(torch, x, twice):
    from torch.fx.experimental.proxy_tensor import make_fx

    @torch.library.custom_op(f"tests::twice_{x.device.type}", mutates_args=())
    def operator(x: torch.Tensor) -> torch.Tensor:
        return twice(x, cm.output())

    for options in ({}, {"pre_dispatch": True}):
        graph = make_fx(lambda x: operator(x), **options)(x)
        assert "cuda_mdspan" not in graph.code
        torch.testing.assert_close(graph(x + 1), 2 * x + 2)


@pytest.mark.own_process
def test_the_first_launch_may_be_traced_with_torch_imported_last():
    twice = kernel("twice", "cpu").forall("n")
    assert "torch" not in sys.modules
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3)
    graph = make_fx(lambda x: twice(x, cm.output()))(x)
    assert graph(x + 1).tolist() == [4] * 3
    assert "zeros" not in graph.code  # The samples by which torch's structs are found.
    compiled = torch.compile(lambda x: twice(x, cm.output()), fullgraph=True, backend="eager")
    assert compiled(x).tolist() == [2] * 3
    assert cm._launch.native.reads_torch_structs()
