"""The RMSNorm of rmsnorm.cu as a differentiable JAX function, in a jitted training step."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import cuda_mdspan as cm

if cm.gpu_available() and jax.default_backend() == "gpu":
    target = "cuda"
else:
    print("JAX has no GPU here, so this example chose the CPU target.")
    target = "cpu"
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
# A GPU would otherwise round the matrix products to ten bits, which the comparisons below would show.
jax.config.update("jax_default_matmul_precision", "highest")

module = cm.Module.from_file(Path(__file__).with_name("rmsnorm.cu"), target=target)
forward, backward = module.get_kernel("forward")["m", 64], module.get_kernel("backward")["m", 64]
EPS, WIDTH, STEPS = 1e-6, 96, 60
Norm = Callable[[Array, Array], Array]


@jax.custom_vjp
def rmsnorm(x: Array, weight: Array) -> Array:
    return rmsnorm_forward(x, weight)[0]


def rmsnorm_forward(x: Array, weight: Array) -> tuple[Array, tuple[Array, ...]]:
    y, scale = forward(x, weight, EPS, cm.output(), cm.output())
    return y, (x, weight, scale)


def rmsnorm_backward(saved: tuple[Array, ...], dy: Array) -> tuple[Array, Array]:
    return backward(*saved, dy, cm.output(), cm.output(fill=0))


rmsnorm.defvjp(rmsnorm_forward, rmsnorm_backward)


def rmsnorm_in_jax(x: Array, weight: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + EPS) * weight


random = np.random.default_rng(0)
inputs = jnp.asarray(random.standard_normal((32, 4), np.float32))
wanted = jnp.sin(inputs[:, :1] * inputs[:, 1:2])
start = {
    "first": jnp.asarray(random.standard_normal((4, WIDTH), np.float32)),
    "weight": jnp.asarray(random.uniform(0.5, 1.5, WIDTH), jnp.float32),
    "second": jnp.asarray(random.standard_normal((WIDTH, 1), np.float32)) / WIDTH,
}


def loss(parameters: dict[str, Array], norm: Norm) -> Array:
    hidden = jax.nn.gelu(norm(inputs @ parameters["first"], parameters["weight"]))
    return jnp.mean((hidden @ parameters["second"] - wanted) ** 2)


def train(norm: Norm) -> list[float]:
    @jax.jit
    def step(parameters: dict[str, Array]) -> tuple[dict[str, Array], Array]:
        value, gradients = jax.value_and_grad(loss)(parameters, norm)
        return jax.tree.map(lambda each, gradient: each - 0.05 * gradient, parameters, gradients), value

    parameters, losses = start, []
    for _ in range(STEPS):
        parameters, value = step(parameters)
        losses.append(float(value))
    return losses


ours, own = (jax.jit(jax.grad(loss), static_argnums=1)(start, norm) for norm in (rmsnorm, rmsnorm_in_jax))
for name in start:
    np.testing.assert_allclose(ours[name], own[name], rtol=1e-3, atol=1e-4 * float(abs(own[name]).max()))
print("The gradients match JAX's own.")

losses = train(rmsnorm)
np.testing.assert_allclose(losses, train(rmsnorm_in_jax), rtol=1e-3)
assert losses[-1] < losses[0] / 2, "the network did not learn"
print(f"The loss falls from {losses[0]:.3f} to {losses[-1]:.4f}, as with JAX's own operations.")
