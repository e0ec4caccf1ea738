"""Gravity between N bodies, by kernels that take all the particles' arrays as one struct."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::shaped;

// Every launch checks that the three arrays have the same n.
struct Particles {
  shaped<const float, 'n'> mass;
  shaped<float, 'n', 3> position, velocity;
  float softening;
};

__global__ void gravity(Particles particles, shaped<float, 'n', 3> acceleration) {
  const auto [mass, position, velocity, softening] = particles;
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= mass.extent(0)) return;
  float sum[3] = {};
  for (int j = 0; j < mass.extent(0); ++j) {
    float apart[3], square = softening * softening;
    for (int k = 0; k < 3; ++k) {
      apart[k] = position(j, k) - position(i, k);
      square += apart[k] * apart[k];
    }
    const float pull = mass(j) * rsqrtf(square) / square;
    for (int k = 0; k < 3; ++k) sum[k] += pull * apart[k];
  }
  for (int k = 0; k < 3; ++k) acceleration(i, k) = sum[k];
}

__global__ void move(Particles particles, shaped<const float, 'n', 3> acceleration, float dt) {
  cuda_mdspan::for_each_index(acceleration.extents(), [&](auto i, auto k) {
    particles.velocity(i, k) += dt * acceleration(i, k);
    particles.position(i, k) += dt * particles.velocity(i, k);
  });
}
"""
COUNT, STEPS, DT = 300, 20, 0.01


@dataclass
class Particles:
    mass: Any
    position: Any
    velocity: Any
    softening: float = 0.1


def from_table(table: Any) -> Particles:
    """Each row is a mass, a position and a velocity. The fields are strided views of it, not copies."""
    return Particles(mass=table[:, 0], position=table[:, 1:4], velocity=table[:, 4:])


def step_with_numpy(particles: Particles) -> None:
    apart = particles.position - particles.position[:, None]
    pull = particles.mass / ((apart**2).sum(axis=2) + particles.softening**2) ** 1.5
    particles.velocity += DT * np.einsum("ij,ijk->ik", pull, apart)
    particles.position += DT * particles.velocity


expected = np.random.default_rng(0).normal(size=(COUNT, 7))
expected[:, 0] = abs(expected[:, 0]) / COUNT
table = xp.asarray(expected, np.float32)
particles = from_table(table)

module = cm.Module(SOURCE, target=target)
gravity, move = module.get_kernel("gravity").forall("n"), module.get_kernel("move").grid_stride()
for _ in range(STEPS):
    acceleration = gravity(particles, cm.output())
    move(particles, acceleration, dt=DT)
    step_with_numpy(from_table(expected))

np.testing.assert_allclose(to_numpy(table), expected, atol=1e-4)
print(f"After {STEPS} steps, the positions and velocities of {COUNT} bodies equal NumPy's.")

particles.mass = particles.mass[1:]
try:
    gravity(particles, cm.output())
except cm.ArgumentError as error:
    print(f"\nWith one mass too few, nothing runs:\n{error}")
else:
    raise SystemExit("Arrays of different lengths were taken.")
