"""The runner's report of a failed kernel, and its wording."""

import ctypes
import enum

from cuda_mdspan._messages.bounds import Fault, bounds_error
from cuda_mdspan._model.errors import BoundsError, LaunchError


class Failure(enum.Enum):
    """The wording of each `failure` in detail/cpu/runtime.cuh, in its order. They follow those of `Fault`."""

    BAD_SUBSCRIPT = "index {0} is outside an array of type {text}"
    ASSERTION = "the assertion `{text}` failed"
    TRAP = "the kernel trapped"
    DIVISION = "an integer division by zero, or one that overflows"
    MISSING_RETURN = "a function ended without returning a value"
    NULL_ACCESS = "an access through a null pointer"
    BAD_ACCESS = "an access to an address that is invalid or misaligned"
    STACK_OVERFLOW = "the thread ran out of stack"
    OTHER_BARRIER = "a barrier was reached while thread ({0}, {1}, {2}) waits at another, on line {3}"
    STUCK_IN_WARP = "a warp operation with mask {0:#010x} waits for lanes that wait elsewhere"
    NOT_IN_MASK = "the mask {0:#010x} of a warp operation leaves out the calling lane"
    NO_MEMORY = "there is no memory for the thread's stack"
    SHARED_OVERRUN = "wrote past its {0} bytes of dynamic shared memory"
    OTHER_TEXTURE = "a texture was read with another rank, type or number of channels than its own"
    FINDING = "the sanitizer ended the launch"


class Report(ctypes.Structure):
    """`report` in detail/cpu/runner.h."""

    _fields_ = (
        ("kind", ctypes.c_uint),
        ("rank", ctypes.c_uint),
        ("depth", ctypes.c_uint),
        ("block", ctypes.c_uint * 3),
        ("thread", ctypes.c_uint * 3),
        ("text", ctypes.c_char_p),
        ("found", ctypes.c_longlong * 32),
        ("extents", ctypes.c_longlong * 32),
        ("calls", ctypes.c_size_t * 32),
        ("log", ctypes.c_ulonglong * 3),
    )


def explain(kernel: str, report: Report, line: str) -> LaunchError:
    block, thread = tuple(report.block), tuple(report.thread)
    found, extents = report.found[: report.rank], report.extents[: report.rank]
    if report.kind <= max(Fault):
        return bounds_error(kernel, Fault(report.kind), block, thread, found, extents, line)
    kind = list(Failure)[report.kind - max(Fault) - 1]
    fault = kind.value.format(*found, text=(report.text or b"").decode(errors="replace"))
    if kind is Failure.SHARED_OVERRUN:
        return LaunchError(f"{kernel}(): block {block} {fault}. Give the launch a larger shmem_size.")
    error = BoundsError if kind is Failure.BAD_SUBSCRIPT else LaunchError
    where = f" at {line}" if line else ""
    return error(f"{kernel}(): {fault}, in block {block}, thread {thread}{where}.")
