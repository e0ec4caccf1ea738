"""RMSNorm from rmsnorm.cu, forward and backward, in a small model that torch.compile compiles whole."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import cuda_mdspan as cm

if cm.gpu_available() and torch.cuda.is_available():
    target = "cuda"
else:
    print("torch has no GPU here, so this example chose the CPU target.")
    target = "cpu"

module = cm.Module.from_file(Path(__file__).with_name("rmsnorm.cu"), target=target)
forward_kernel, backward_kernel = (module.get_kernel(name)["m", 32] for name in ("forward", "backward"))
WIDTH, EPS, STEPS = 48, 1e-6, 60


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Any:
        y, scale = forward_kernel(x, weight, EPS, cm.output(), cm.output())
        context.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        return backward_kernel(*context.saved_tensors, dy, dx=cm.output(), dweight=cm.output(fill=0))


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Any:
        return Normalize.apply(x, self.weight)


def loss_of(model: nn.Module, x: Tensor) -> Tensor:
    """The model learns the product of its two inputs."""
    return nn.functional.mse_loss(model(x), x.prod(1, keepdim=True))


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, WIDTH), RMSNorm(WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)).to(target)
compiled = torch.compile(loss_of, fullgraph=True)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
x = torch.randn(64, 2, device=target)

losses = []
for _ in range(STEPS):
    optimizer.zero_grad()
    loss = compiled(model, x)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} compiled steps.")
assert losses[-1] < losses[0] / 10

reference = copy.deepcopy(model)
reference[1] = nn.RMSNorm(WIDTH, EPS, device=target)
reference.load_state_dict(model.state_dict())
x = torch.randn_like(x)
torch.testing.assert_close(
    torch.autograd.grad(compiled(model, x), list(model.parameters())),
    torch.autograd.grad(loss_of(reference, x), list(reference.parameters())),
    rtol=1e-4,
    atol=1e-5,
)
print("The gradients equal those of torch's own RMSNorm.")
