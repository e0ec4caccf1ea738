"""The errors for a launch configuration that is malformed, or exceeds a limit."""

import numpy as np

from cuda_mdspan._messages.extents import GRAMMAR
from cuda_mdspan._messages.values import brief
from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.expressions import Malformed, read_extent
from cuda_mdspan._model.limits import MAX_GRID, MAX_THREADS, Dims

_SMALLER_BLOCKS = "Use smaller blocks, and more of them."


def bad_dims(what: str, value: object) -> LaunchError:
    if what == "count":
        return bad_count("The number of elements", value)
    least = "not negative" if what == "grid" else "positive"
    items = value if isinstance(value, (tuple, list)) else [value]
    divided = any(isinstance(item, (float, np.floating)) for item in items)
    hint = "\nRound up with (n + block - 1) // block, or use kernel.forall(n)." * (divided and what == "grid")
    return LaunchError(
        f"The {what} must be one to three integers that are {least}, not {brief(value)}.{hint}"
    )


def bad_count(what: str, value: object) -> LaunchError:
    # A shape, an array, or torch's `size`, which is a method.
    is_of_array = isinstance(value, tuple) or callable(value) or bool(getattr(value, "ndim", 0))
    hint = "\nAn array has x.size elements, or x.numel() in torch." * is_of_array
    return LaunchError(f"{what} must be an integer that is not negative, not {brief(value)}.{hint}")


def too_long(what: str, axis: int, found: object, limit: int) -> LaunchError:
    unit = "threads" if what == "block" else "blocks"
    hint = {
        "block": f"\n{_SMALLER_BLOCKS} The order is kernel[grid, block].",
        "grid": "\nPut the longest axis along x, or loop in the kernel and launch it with grid_stride.",
    }.get(what, "")
    return LaunchError(f"The {what} has {found} {unit} along {'xyz'[axis]}, and the limit is {limit}.{hint}")


def too_many_threads(name: str, threads: int, limit: int) -> LaunchError:
    why = "" if limit == MAX_THREADS else ", set by its registers or its __launch_bounds__"
    return LaunchError(
        f"{name}(): a block of {threads} threads exceeds the limit of {limit} per block{why}.\n"
        f"{_SMALLER_BLOCKS}"
    )


def too_many_blocks(name: str, axis: int, count: int, block: int) -> LaunchError:
    return LaunchError(
        f"{name}(): {count} threads in blocks of {block} exceed the limit of {MAX_GRID[axis]} blocks "
        f"along {'xyz'[axis]}. "
        "Loop in the kernel, and launch it with grid_stride."
    )


def too_much_shared(name: str, dynamic: int, static: int, limit: int) -> LaunchError:
    return LaunchError(
        f"{name}(): {dynamic} bytes of dynamic and {static} bytes of static shared memory "
        f"exceed the limit of {limit} bytes per block.\n"
        "Use smaller tiles. shmem_size counts one block's bytes."
    )


def empty_grid(name: str, grid: Dims) -> LaunchError:
    advice = (
        "CuPy reads a 0 along y or z as 1: write 1 there, or leave it out."
        if grid[0]
        else "Round up with (n + block - 1) // block, or use kernel.forall(n), which also takes 0."
    )
    return LaunchError(f"{name}(): the grid {grid} has no blocks, though no array is empty.\n{advice}")


def unwritten_result(name: str, result: str) -> LaunchError:
    return LaunchError(
        f"{name}(): the grid has no blocks, so nothing would write the result for {result}.\n"
        "Round up with (n + block - 1) // block, or use kernel.forall(n). "
        "If there may be no work, give the result a value: output(fill=0)."
    )


def read_entry(text: str) -> int | str:
    try:
        return read_extent(text)
    except Malformed as fault:
        raise LaunchError(f"The launch configuration has {brief(text)}, which {fault}.\n{GRAMMAR}") from None


def no_value(kernel: str, fault: str, fix: str) -> LaunchError:
    return LaunchError(f"{kernel}(): the launch configuration needs {fault}.\n{fix}")
