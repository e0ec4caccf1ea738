"""The usual mistakes of a new user, each with a message that leads to the fix."""

import numpy as np
import pytest
from support import module

import cuda_mdspan as cm

X = np.zeros((3, 4), np.float32)
INCLUDE = "#include <cuda_mdspan/mdspan.cuh>\n"

LAUNCHES = {
    "a grid from true division": (lambda k: k[12 / 32, 32], "(n + block - 1) // block"),
    "a grid from np.ceil": (lambda k: k[(np.ceil(np.float32(0.4)), 1), 32], "(n + block - 1) // block"),
    "grid and block swapped": (lambda k: k[256, 4000], "The order is kernel[grid, block]."),
    "a square block that is too large": (lambda k: k[1, (64, 64)](X, 1), "smaller blocks"),
    "a long grid along y": (lambda k: k[(1, 70_000), 1], "longest axis along x"),
    "shared memory for the whole grid": (lambda k: k[1, 1, None, 10**6](X, 1), "one block's bytes"),
    "a shape for a count": (lambda k: k.grid_stride(X.shape), "x.size"),
    "an array for a count": (lambda k: k.grid_stride(X), "x.size"),
    "a method for a count": (lambda k: k.forall(X.sum), "x.numel()"),
    "arguments in a list": (lambda k: k[1, 1]([X, 1]), "one by one"),
    "a stream by name": (lambda k: k[1, 1](X, 1, stream=None), "go in the brackets"),
    "a quotient for an int": (lambda k: k[1, 1](X, 12 / 2), "divide with //"),
    "a shape for an int": (lambda k: k[1, 1](X, X.shape), "x.shape[0]"),
    "a method for an int": (lambda k: k[1, 1](X, X.argmax), "Call it"),
    "a method for an array": (lambda k: k[1, 1](X.copy, 1), "Call it"),
    "text for an int": (lambda k: k[1, 1](X, "12"), "Convert it"),
    "a flattened matrix": (lambda k: k[1, 1](X.ravel(), 1), "declare rank 1"),
}

SOURCES = {
    "no include": ("__global__ void k(cuda_mdspan::view<float, 1>) {}", "#include <cuda_mdspan/mdspan.cuh>"),
    "no namespace": (INCLUDE + "__global__ void k(view<float, 1> x) {}", "write the namespace too"),
    "square brackets": (
        INCLUDE + "__global__ void k(cuda_mdspan::view<float, 2> x) { x[0][1] = 1; }",
        "with parentheses",
    ),
}


@pytest.mark.parametrize(("mistake", "fix"), LAUNCHES.values(), ids=LAUNCHES)
def test_a_mistake_in_a_launch_is_answered_with_its_fix(target, mistake, fix):
    kernel = module(INCLUDE + "__global__ void k(cuda_mdspan::view<float, 2>, int) {}", target).get_kernel(
        "k"
    )
    with pytest.raises(cm.Error) as caught:
        mistake(kernel)
    assert fix in str(caught.value)


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
@pytest.mark.parametrize(("source", "fix"), SOURCES.values(), ids=SOURCES)
def test_a_mistake_in_the_source_is_answered_with_its_fix(compiler, source, fix):
    with pytest.raises(cm.CompileError) as caught:
        cm.Module(source, target=compiler)
    assert fix in str(caught.value).splitlines()[-1]
