"""Green contexts, which give their streams a part of a device."""

import math
from collections.abc import Callable

from cuda.bindings import driver
from cuda.core import Device

from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.limits import Shape


def identity(context: int) -> tuple[int, int | None]:
    """Unlike its handle alone, this is never used again for another. cuGreenCtxGetId would need CUDA 13."""
    status, converted = driver.cuCtxFromGreenCtx(driver.CUgreenCtx(context))
    return context, None if status else driver.cuCtxGetId(converted)[1]


def as_context(context: int, check_status: Callable[[int, str], None]) -> int:
    status, converted = driver.cuCtxFromGreenCtx(driver.CUgreenCtx(context))
    check_status(status, "Reading a green context")
    return int(converted)


def create_stream(context: int, priority: int, check_status: Callable[[int, str], None]) -> int:
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    status, stream = driver.cuGreenCtxStreamCreate(driver.CUgreenCtx(context), flags, priority)
    check_status(status, "Creating a stream in a green context")
    return int(stream)


def admit_cooperative(
    kernel: str,
    shape: Shape,
    resident: int,
    device: int,
    context: int,
    check_status: Callable[[int, str], None],
) -> None:
    """Refuse a grid that cannot run at once in a context. The whole device holds `resident` of its blocks."""
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    status, share = driver.cuGreenCtxGetDevResource(driver.CUgreenCtx(context), kind)
    check_status(status, "Reading a green context")
    most = resident // Device(device).properties.multiprocessor_count * share.sm.smCount
    if math.prod(shape.grid) > most:
        raise LaunchError(
            f"{kernel}(): a cooperative launch of {math.prod(shape.grid)} blocks exceeds the limit of {most} "
            f"that can run at once on the {share.sm.smCount} multiprocessors of this stream's green context."
        )
