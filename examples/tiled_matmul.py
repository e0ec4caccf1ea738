"""A tiled matrix product, whose tile is tuned for each element type and layout that it meets."""

from pathlib import Path

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
    size, depth = 1000, 750  # No multiples of every tile, so that the edges are tested.
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray
    size, depth = 50, 35

# The tile is given here, and T is inferred from the arrays of each call.
module = cm.Module.from_file(Path(__file__).with_suffix(".cu"), target=target)
matmul = cm.autotune(
    [module.get_kernel(f"matmul<auto, {t}>").forall(("n", "m"), block=(t, t)) for t in (8, 16, 32)]
)
random = np.random.default_rng(0)

for dtype, tolerance in {np.float16: 1e-3, np.float32: 1e-5}.items():
    a = xp.asarray(random.random((size, depth)).astype(dtype))
    for b in (a.T.copy(), a.T):
        c = matmul(a, b, cm.output())
        exact = to_numpy(a).astype(np.float64) @ to_numpy(b).astype(np.float64)
        np.testing.assert_allclose(to_numpy(c), exact, rtol=tolerance)

print(*matmul.choices, sep="\n")
print(f"Each of the {len(matmul.choices)} tuned products equals NumPy's.")
