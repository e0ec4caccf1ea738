"""A torch activation with its own forward and backward kernels, trained inside a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import cuda_mdspan as cm

if cm.gpu_available() and torch.cuda.is_available():
    target = "cuda"
else:
    print("torch has no GPU here, so this example chose the CPU target, and captures no graph.")
    target = "cpu"

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

// The snake activation, y = x + sin(a x)^2 / a, with a frequency a for each feature.
template <class T>
__global__ void forward(view<const T, 2> x, view<const T, 1> a, view<T, 2> y) {
  cuda_mdspan::for_each_index(x.extents(), [&](auto i, auto j) {
    const T s = sin(a(j) * x(i, j));
    y(i, j) = x(i, j) + s * s / a(j);
  });
}

// Autograd may hand over a broadcast or transposed dy, and a view takes it as it is.
template <class T>
__global__ void backward(view<const T, 2> x, view<const T, 1> a, view<const T, 2> dy,
                         view<T, 2> dx, view<T, 2> da) {
  cuda_mdspan::for_each_index(x.extents(), [&](auto i, auto j) {
    const T s = sin(a(j) * x(i, j)), slope = sin(2 * a(j) * x(i, j));
    dx(i, j) = dy(i, j) * (1 + slope);
    da(i, j) = dy(i, j) * (x(i, j) * slope - s * s / a(j)) / a(j);
  });
}
"""
module = cm.Module(SOURCE, target=target)
forward_kernel, backward_kernel = module.get_kernel("forward"), module.get_kernel("backward")
STEPS, WARM_UP = 100, 3


class Snake(torch.autograd.Function):
    """A launch with no stream runs on torch's current one, so a capture records it like torch's own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor) -> Tensor:
        ctx.save_for_backward(x, a)
        y = torch.empty_like(x)
        forward_kernel.forall(x.numel())(x, a, y)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, a = ctx.saved_tensors
        dx, da = torch.empty_like(x), torch.empty_like(x)
        backward_kernel.forall(x.numel())(x, a, dy, dx, da)
        return dx, da.sum(dim=0)


def snake_in_torch(x: Tensor, a: Tensor) -> Tensor:
    return x + torch.sin(a * x) ** 2 / a


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Takes the warm-up steps, on a side stream as torch asks, and returns a replay of one more."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def train(activation: Callable[[Tensor, Tensor], Tensor], *, in_graph: bool) -> list[float]:
    """Fits a small network to a wave, and returns the loss at each step after the warm-up."""
    torch.manual_seed(0)
    x = torch.linspace(-2, 2, 256, device=target)[:, None]
    wave, last_loss = torch.sin(3 * x), torch.zeros((), device=target)
    first, second = torch.nn.Linear(1, 32, device=target), torch.nn.Linear(32, 1, device=target)
    a = torch.full((32,), 2.0, device=target, requires_grad=True)
    optimizer = torch.optim.SGD([*first.parameters(), a, *second.parameters()], lr=0.02, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(second(activation(first(x), a)), wave)
        loss.backward()
        optimizer.step()
        last_loss.copy_(loss.detach())

    if in_graph:
        advance = capture(step)
    else:
        advance = step
        for _ in range(WARM_UP):
            step()
    losses = []
    for _ in range(STEPS):
        advance()
        losses.append(last_loss.item())
    return losses


torch.manual_seed(0)
x = torch.randn(3, 5, dtype=torch.float64, device=target).T.requires_grad_()
a = (torch.rand(3, dtype=torch.float64, device=target) + 0.5).requires_grad_()
torch.autograd.gradcheck(Snake.apply, (x, a))
print("gradcheck passes in float64.")

losses = train(Snake.apply, in_graph=target == "cuda")
torch.testing.assert_close(losses, train(snake_in_torch, in_graph=False), rtol=1e-3, atol=1e-5)
assert losses[-1] < losses[0] / 5, "the network did not learn"
print(f"In float32 the loss falls from {losses[0]:.3f} to {losses[-1]:.4f}, as with torch's own operations.")
