"""Random programs get the sanitizer's verdict, and that of a graph of all their orderings."""

import itertools
import random
import re
from typing import NamedTuple

import numpy as np
import pytest
from sanitized import sanitized

import cuda_mdspan as cm

SOURCE = """
struct step { int what, block, warp; unsigned lanes; int is_shared, offset, size, value; };
enum { load, store, add, sync_block, sync_warp, signal, await };

template <class T> __device__ void touch(const step& s, char* at, long long& sum) {
  if (s.what == load) sum += *(T*)at; else *(T*)at = T(s.value * 0x0101010101010101);
}

__global__ void interpret(const int* program, int count, long long* data, int* flags, long long* sums) {
  __shared__ long long tile[2];
  if (threadIdx.x < 2) tile[threadIdx.x] = 0;
  __syncthreads();
  long long sum = 0;
  for (const step* s = (const step*)program; count-- > 0; ++s) {
    if (s->block != blockIdx.x) continue;
    if (s->what == sync_block) __syncthreads();
    if (s->warp != threadIdx.x / 32 || !(s->lanes >> threadIdx.x % 32 & 1)) continue;
    char* at = (char*)(s->is_shared ? tile : data) + s->offset;
    if (s->what == sync_warp) __syncwarp(s->lanes);
    if (s->what == signal) __threadfence(), atomicAdd(flags + blockIdx.x, 1);
    if (s->what == await) sum += ((volatile int*)flags)[s->value];
    if (s->what == add) atomicAdd((int*)at, 0x40404040);
    if (s->what > store) continue;
    if (s->size == 1) touch<char>(*s, at, sum);
    if (s->size == 2) touch<short>(*s, at, sum);
    if (s->size == 4) touch<int>(*s, at, sum);
    if (s->size == 8) touch<long long>(*s, at, sum);
  }
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
"""
LOAD, STORE, ADD, SYNC_BLOCK, SYNC_WARP, SIGNAL, AWAIT = range(7)
BLOCKS, WARPS, LANES = 3, 3, 3


class Step(NamedTuple):
    what: int
    block: int
    warp: int
    lanes: int
    is_shared: bool = False
    offset: int = 0
    size: int = 0
    value: int = 0

    def threads(self):
        warps = range(WARPS) if self.what == SYNC_BLOCK else [self.warp]
        lanes = [lane for lane in range(LANES) if self.what == SYNC_BLOCK or self.lanes >> lane & 1]
        return [(self.block, 32 * warp + lane) for warp in warps for lane in lanes]


def random_sync(rng, block, has_flags):
    kinds = [SYNC_BLOCK, SYNC_WARP, SYNC_WARP, *[SIGNAL, AWAIT if block else SIGNAL] * has_flags]
    what, warp = rng.choice(kinds), rng.choice([0, 0, 0, 1])
    lanes = rng.randrange(1, 1 << LANES) if what == SYNC_WARP else 1 << rng.randrange(LANES)
    return Step(what, block, warp, lanes, value=rng.randrange(max(block, 1)))


def random_access(rng, value):
    what = rng.choice([LOAD, LOAD, STORE, ADD])
    size = 4 if what == ADD else rng.choice([1, 2, 4, 4, 8])
    who = rng.randrange(BLOCKS), rng.choice([0, 0, 0, 1, 2]), 1 << rng.randrange(LANES)
    return Step(what, *who, rng.random() < 0.4, rng.randrange(0, 8, size), size, value)


def conflict(a, b):
    overlap = a.offset < b.offset + b.size and b.offset < a.offset + a.size and a.is_shared == b.is_shared
    return overlap and (not a.is_shared or a.block == b.block) and (a.what != b.what or a.what == STORE)


def races(program):
    """The pairs of threads that race. Each thread carries the set of all accesses that come before it."""
    known, signalled, accesses, found = {}, {}, [], set()
    for step in sorted(program, key=lambda step: step.block):
        before = set().union(*(known.get(thread, ()) for thread in step.threads()))
        if step.what == SIGNAL:
            signalled[step.block] = signalled.get(step.block, set()) | before
        elif step.what == AWAIT:
            before |= signalled.get(step.value, set())
        elif step.size:
            others = [other for other in accesses if other not in before and conflict(other, step)]
            found |= {frozenset(other.threads() + step.threads()) for other in others}
            accesses.append(step)
            before.add(step)
        known |= dict.fromkeys(step.threads(), before)
    return found


@pytest.fixture(scope="module")
def interpret():
    kernel = sanitized(SOURCE).get_kernel("interpret")[BLOCKS, 32 * WARPS]
    sums = np.empty(BLOCKS * 32 * WARPS, np.int64)

    def run(program):
        steps, flags = np.array(program, np.int32), np.zeros(BLOCKS, np.int32)
        kernel(steps, len(program), np.zeros(2, np.int64), flags, sums)

    return run


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize("has_flags", [False, True])
def test_just_the_programs_that_race_are_reported(interpret, order, has_flags, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", order)
    monkeypatch.setenv("PATH", "")  # Without addr2line, a report takes no process.
    for seed in range(150):
        rng = random.Random(seed)
        program = [random_sync(rng, block, has_flags) for block in range(BLOCKS) for _ in range(8)]
        racy = []
        # Accesses that race with none are kept. Each other one gives a program that must be reported.
        for value in range(1, 30):
            tried = [*program]
            tried.insert(rng.randrange(len(tried) + 1), random_access(rng, value))
            if pairs := races(tried):
                racy.append((tried, pairs))
            else:
                program = tried
        interpret(program)
        for tried, pairs in itertools.islice(reversed(racy), 4):
            with pytest.raises(cm.LaunchError, match="a race on") as caught:
                interpret(tried)
            named = re.findall(r"block \((\d+), 0, 0\), thread \((\d+), 0, 0\)", str(caught.value))
            assert frozenset((int(block), int(thread)) for block, thread in named) in pairs, seed
