"""Twelve right kernels pass the sanitizer, and none does without one of its barriers, fences or atomics."""

import re
from pathlib import Path

import numpy as np
import pytest
from sanitized import sanitized

import cuda_mdspan as cm

HEAD, *KERNELS = re.split(
    r"(?=__global__)", (Path(__file__).parents[1] / "helpers/right_kernels.cu").read_text("utf-8")
)
RIGHT = {re.search(r"void (\w+)", text)[1]: text for text in KERNELS}
PLAIN = """
__device__ int plainAdd(int* at, int value) { const int old = *at; *at = old + value; return old; }
__device__ void plainMax(int* at, int value) { if (value > *at) *at = value; }
"""
X = np.random.default_rng(0).integers(0, 64, 1024, np.int32)
BLOCKS, SQUARE, ODD = X.reshape(8, 128), X.reshape(32, 32), X[X % 2 == 1]
#: How each result starts.
EXPECTED = {
    "transpose": SQUARE.T,
    "square": SQUARE @ SQUARE,
    "tree_sum": X.sum(),
    "block_scan": BLOCKS.cumsum(1),
    "warp_scan": SQUARE.cumsum(1),
    "histogram": np.bincount(X),
    "diffuse": sum(
        weight * np.roll(BLOCKS, shift, 1) for shift, weight in {-3: 1, -1: 3, 1: 3, 3: 1}.items()
    ),
    "bitonic_sort": np.sort(BLOCKS),
    "distance_from_top": (BLOCKS.max(1, keepdims=True) - BLOCKS).sum(1),
    "compact": [ODD.size, *ODD],
    "last_block_sum": X.sum(),
    "last_place": [np.flatnonzero(value == X)[-1] for value in range(64)],
}


def removals():
    for name, text in RIGHT.items():
        for number, found in enumerate(re.finditer(r"__(sync\w+|threadfence)\(\);|atomic(?=[A-Z])", text)):
            changed = text[: found.start()] + ("" if found[1] else "plain") + text[found.end() :]
            yield (
                (renamed := f"{name}_without_{found[1] or 'atomic'}_{number}"),
                changed.replace(name, renamed, 1),
            )


WRONG = dict(removals())
SOURCE = "".join([HEAD, PLAIN, *RIGHT.values(), *WRONG.values()])


def launch(module, name):
    y = np.zeros(1024, np.int32)
    module.get_kernel(name)[1 if name.startswith("transpose") else 8, 128](X, y)
    return y


@pytest.fixture(scope="module")
def module():
    return sanitized(SOURCE)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(module, name):
    expected = np.ravel(EXPECTED[name])
    np.testing.assert_array_equal(launch(module, name)[: expected.size], expected)


@pytest.mark.parametrize("name", WRONG)
def test_a_removal_is_found_in_both_orders(module, name, monkeypatch):
    for order in "forward", "reverse":
        monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", order)
        with pytest.raises(cm.LaunchError, match="a race on"):
            launch(module, name)
