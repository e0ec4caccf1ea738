"""Poisson's equation, solved by conjugate gradients in one replay of a graph that loops on the device."""

from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SIZE, TOLERANCE, MOST_ROUNDS = 48, 1e-10, 1000

module = cm.Module.from_file(Path(__file__).with_suffix(".cu"), target=target)
multiply, descend, turn, end_round = map(module.get_kernel, ("multiply", "descend", "turn", "end_round"))

b = np.random.default_rng(0).standard_normal((SIZE, SIZE))
x, q, r, p = xp.zeros(b.shape), xp.empty(b.shape), xp.array(b), xp.array(b)
rr, next_rr, pq = (xp.full((), value) for value in ((b**2).sum(), 0.0, 0.0))
rounds, more = xp.zeros((), np.int32), xp.ones((), bool)
goal = TOLERANCE**2 * (b**2).sum()

with cm.Graph() as graph:
    with graph.while_(more):
        multiply.forall(b.size, stream=graph)(p, q, pq)
        descend.forall(b.size, stream=graph)(p, q, rr, pq, x, r, next_rr)
        turn.forall(b.size, stream=graph)(r, rr, next_rr, p)
        end_round[1, 1, graph](rr, next_rr, pq, goal, MOST_ROUNDS, rounds, more)
    print(graph)
    graph.launch()

line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (SIZE, SIZE))
expected = spsolve(sparse.kronsum(line, line, "csc"), b.ravel())
np.testing.assert_allclose(to_numpy(x).ravel(), expected, atol=1e-7)
assert int(rounds) < MOST_ROUNDS
print(f"After {int(rounds)} rounds in one replay, the solution equals SciPy's.")
