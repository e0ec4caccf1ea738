"""Green contexts, which give their streams a part of a device."""

from collections.abc import Callable

from cuda.bindings import driver


def identity(context: int) -> int:
    """Unlike its handle, this is never used again for another."""
    return int(driver.cuGreenCtxGetId(driver.CUgreenCtx(context))[1] or context)


def create_stream(context: int, priority: int, check_status: Callable[[int, str], None]) -> int:
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    status, stream = driver.cuGreenCtxStreamCreate(driver.CUgreenCtx(context), flags, priority)
    check_status(status, "Creating a stream in a green context")
    return int(stream)
