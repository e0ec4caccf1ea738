"""2-D diffusion as a graph, with the time step changed between replays.

Usage: python heat.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using grid = cuda_mdspan::c_view<float, 2, int>;
using const_grid = cuda_mdspan::c_view<const float, 2, int>;

// One explicit Euler step, on a plate whose opposite edges are joined.
__global__ void diffuse(const_grid u, float dt, grid next) {
  const int h = u.extent(0), w = u.extent(1);
  cuda_mdspan::for_each_index(u.extents(), [&](int i, int j) {
    const float around = u((i + h - 1) % h, j) + u((i + 1) % h, j)  //
                       + u(i, (j + w - 1) % w) + u(i, (j + 1) % w);
    next(i, j) = u(i, j) + dt * (around - 4 * u(i, j));
  });
}
"""
STEPS_PER_REPLAY = 100
TIME_STEPS = [0.02, 0.08, 0.24]  # Stable up to 0.25.


def diffuse_with_numpy(u: np.ndarray, dt: float) -> np.ndarray:
    for _ in range(STEPS_PER_REPLAY):
        u = u + dt * (sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * u)
    return u


y, x = np.mgrid[-64:64, -64:64]
expected = ((abs(np.hypot(x, y) - 40) < 5) | (abs(x) + abs(y) < 14)).astype(np.float64)
u = xp.asarray(expected, np.float32)
spare = xp.empty_like(u)
frames = {0.0: expected}

diffuse = cm.Module(SOURCE, target=target).get_kernel("diffuse")
with cm.Graph() as graph:
    dt = graph.input(TIME_STEPS[0])
    record = diffuse.forall(u.size, stream=graph)
    for _ in range(STEPS_PER_REPLAY // 2):
        record(u, dt, spare)
        record(spare, dt, u)

    time = 0.0
    for value in TIME_STEPS:
        dt.set(value)
        graph.launch()
        time += STEPS_PER_REPLAY * value
        frames[time] = to_numpy(u).copy()
        expected = diffuse_with_numpy(expected, value)
        np.testing.assert_allclose(frames[time], expected, atol=1e-5)
        print(f"{STEPS_PER_REPLAY} steps with dt = {value}, in one replay, equal NumPy's answer.")

figure = Figure(figsize=(11, 2.9), layout="constrained")
for axes, (time, frame) in zip(figure.subplots(1, len(frames)), frames.items(), strict=True):
    image = axes.imshow(frame, cmap="inferno", vmin=0, vmax=1)
    axes.set_title(f"t = {time:g}")
    axes.set_axis_off()
figure.colorbar(image, label="temperature")
path = sys.argv[1] if len(sys.argv) > 1 else "heat.png"
figure.savefig(path)
print(f"Saved {path}.")
