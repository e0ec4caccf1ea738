"""Random graphs give what the same launches give when they are made directly."""

import collections
import functools
import random
import re

import numpy as np
import pytest
from graph_kernels import kernel, lines
from support import to_numpy

import cuda_mdspan as cm

SIZE, LENGTH, INPUTS = 64, 4, 3
CYCLES = 60_000  # Many times what a launch takes to start.


def random_slice(rng):
    step = rng.choice([1, 1, 2, 3, 8, -1, -2])
    reach = abs(step) * (LENGTH - 1)
    low = rng.randrange(1, SIZE - reach)
    return slice(low, low + reach + 1, step) if step > 0 else slice(low + reach, low - 1, step)


class Program:
    """A seed fixes the launches. With no graph they are made directly, and the host tests the flags."""

    def __init__(self, seed, xp, target, graph=None):
        self.seed, self.xp, self.graph = seed, xp, graph
        self.memory = xp.arange(SIZE, dtype=np.uint32)
        self.spares = [xp.full(LENGTH, at, np.uint32) for at in range(2 * INPUTS)]
        self.inputs = [graph.input(each) if graph else each for each in self.spares[:INPUTS]]
        self.flags = collections.defaultdict(lambda: xp.zeros((), np.int32))
        self.launcher = lambda name: kernel(name, target)[1, 1, graph]
        self.cycles = CYCLES if graph and target == "cuda" else 0

    def set_input(self, rng):
        at, choices = rng.randrange(INPUTS), [self.memory[random_slice(rng)], *self.spares]
        value = rng.choices(choices, [4] + [1] * len(self.spares))[0]
        if self.graph:
            self.inputs[at].set(value)
        else:
            self.inputs[at] = value

    def launch(self, seed=None, depth=0):
        rng, results = random.Random(self.seed if seed is None else seed), []

        def array():
            return rng.choice([self.memory[random_slice(rng)]] * 4 + self.inputs + results[-2:] * 2)

        for _ in range(rng.randrange(4) if depth else 16):
            kind = rng.choice(["mix"] * 20 + ["result"] * 4 + ["pointer"] + ["if", "while"] * 3 * (depth < 3))
            salt, cycles = rng.getrandbits(32), self.cycles * rng.randrange(2)
            body, flag = functools.partial(self.launch, salt, depth + 1), self.flags[depth, salt % 2]
            if kind == "mix":
                self.launcher("mix")(array(), array(), salt, cycles)
            elif kind == "result":
                fill = rng.choice([7, self.memory[salt % (SIZE - LENGTH) :][:LENGTH]])
                results.append(self.launcher("mix")(array(), cm.output(fill=fill), salt, cycles))
            elif kind == "pointer":
                self.launcher("mix_beyond")(self.memory[:1], salt % (SIZE - 1), cycles)
            elif kind == "if":
                self.launcher("parity")(array(), flag)
                self.branch(flag, body)
            else:
                self.launcher("put")(flag, salt % 3)
                self.loop(flag, body)

    def branch(self, flag, body):
        if self.graph:
            with self.graph.if_(flag):
                body()
        elif flag:
            body()

    def loop(self, flag, body):
        if self.graph:
            with self.graph.while_(flag):
                body()
                self.launcher("add")(flag, -1)
        while not self.graph and flag:
            body()
            self.launcher("add")(flag, -1)

    def state(self):
        return [to_numpy(each).tolist() for each in (self.memory, *self.spares)]


def differs_from_direct_launches(seed, xp, target, parallel):
    with cm.Graph(parallel=parallel) as graph:
        recorded, direct = Program(seed, xp, target, graph), Program(seed, xp, target)
        recorded.launch()
        for replay in range(5):
            graph.launch()
            direct.launch()
            if recorded.state() != direct.state():
                return f"seed {seed}, replay {replay}:\n{graph}"
            for program in recorded, direct:
                rng = random.Random(f"{seed} {replay}")
                for _ in range(rng.randrange(1, 3)):
                    program.set_input(rng)
    return None


@pytest.mark.parametrize("parallel", [False, True])
def test_random_graphs_equal_direct_launches(xp, target, parallel):
    for seed in range(80 if parallel else 20):
        assert not differs_from_direct_launches(seed, xp, target, parallel)


@pytest.mark.no_memcheck  # It runs one kernel at a time.
def test_a_missing_edge_would_show(xp, target):
    """The first kernel casts an integer, so the graph cannot know that the order matters."""
    memory, seen = xp.zeros(2, np.uint32), []
    address = memory.data.ptr if target == "cuda" else memory.ctypes.data
    for parallel in False, True:
        with cm.Graph(parallel=parallel) as graph:
            kernel("write_through", target)[1, 1, graph](address, 10 * CYCLES)
            kernel("mix", target)[1, 1, graph](memory[:1], memory[1:], 0, 0)
            for _ in range(10):
                memory[...] = 0
                graph.launch()
                seen.append(int(memory[1]))
    assert all(seen[:10])
    assert not all(seen[10:])


def ancestors(waits):
    found = []
    for each in waits:
        found.append(set(each).union(*(found[earlier] for earlier in each)))
    return found


@pytest.mark.parametrize("seed", range(30))
def test_the_edges_are_the_fewest_that_order_what_numpy_finds_shared(seed):
    rng, memory = random.Random(seed), np.zeros(SIZE, np.uint32)
    pairs = [(memory[random_slice(rng)], memory[random_slice(rng)]) for _ in range(25)]
    pairs = rng.choices(pairs, k=40)
    with cm.Graph(parallel=True) as graph:
        for x, y in pairs:
            kernel("mix")[1, 1, graph](x, y, 0, 0)
        waits = [[int(each) - 1 for each in re.findall(r"\d+", line)[1:]] for line in lines(graph)]
    shares = np.shares_memory
    needed = [
        [at for at, (p, q) in enumerate(pairs[:step]) if shares(y, q) or shares(y, p) or shares(x, q)]
        for step, (x, y) in enumerate(pairs)
    ]
    found = ancestors(waits)
    assert found == ancestors(needed)
    assert not any(found[earlier].intersection(each) for each in waits for earlier in each)
