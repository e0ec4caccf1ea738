"""The exceptions and warnings that users see."""

from collections.abc import Sequence


class Error(Exception):
    """The base of every exception that this package raises."""

    __module__ = "cuda_mdspan"


class ArgumentError(Error, TypeError):
    """An argument does not suit its parameter. Nothing was queued."""

    __module__ = "cuda_mdspan"


class CompileError(Error):
    """The source did not compile, or it has no usable kernel or variable of the given name."""

    __module__ = "cuda_mdspan"


class LaunchError(Error):
    """A launch cannot run as configured, or it failed."""

    __module__ = "cuda_mdspan"


class BoundsError(LaunchError):
    """A kernel with bounds checks indexed an mdspan outside its extents."""

    __module__ = "cuda_mdspan"


class CompileWarning(UserWarning):
    """The compiler accepted the source and had something to say about it."""

    __module__ = "cuda_mdspan"


def bounds_error(
    kernel: str,
    block: Sequence[int],
    thread: Sequence[int],
    found: Sequence[int],
    extents: Sequence[int],
    *,
    mismatch: bool = False,
    line: str = "",
) -> BoundsError:
    """`found` is a bad index, or with `mismatch` the extents of an input that should have had `extents`."""
    if mismatch:
        fault = f"an input has extents {tuple(found)} where {tuple(extents)} are needed"
    else:
        fault = f"index {tuple(found)} is outside the extents {tuple(extents)}"
    where = f" at {line}" if line else ""
    return BoundsError(f"{kernel}(): {fault}, in block {tuple(block)}, thread {tuple(thread)}{where}.")
