"""The parts of staging that are rare or happen once. `staging.pxi` has the rest."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import driver

from cuda_mdspan._model.refusals import ArrayInfo

#: Device memory that stays with us between staged launches. The driver takes back the rest.
KEPT_DEVICE_BYTES = 1 << 30

_OVERLAP_WORK = 100_000


@functools.cache
def memory_pool(device: int, check_status: Callable[[int, str], None]) -> int:
    """A pool of our own, since the default pool's settings are the application's. 0 if there can be none."""
    has_pools = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    if not driver.cuDeviceGetAttribute(has_pools, device)[1]:
        return 0
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = device
    status, pool = driver.cuMemPoolCreate(properties)
    check_status(status, "Creating a memory pool for host arrays")
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    (status,) = driver.cuMemPoolSetAttribute(pool, threshold, driver.cuuint64_t(KEPT_DEVICE_BYTES))
    check_status(status, "Creating a memory pool for host arrays")
    # To reuse memory that another stream has yet to free, the driver would make this one wait for that.
    waits = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
    check_status(driver.cuMemPoolSetAttribute(pool, waits, 0)[0], "Creating a memory pool for host arrays")
    return int(pool)


def sharing_groups(arrays: dict[int, ArrayInfo]) -> list[tuple[list[int], bool]]:
    """Groups the arguments that share memory, and says of each group whether its arrays are all alike."""
    groups: list[list[int]] = []
    for index, array in arrays.items():
        touched = [group for group in groups if any(_share(array, arrays[other]) for other in group)]
        groups = [group for group in groups if group not in touched]
        groups.append([member for group in touched for member in group] + [index])
    return [(group, len({arrays[member] for member in group}) == 1) for group in groups]


def copy_elements(target: ArrayInfo, source_address: int) -> None:
    """Fills `target` from an array of the same shape and strides."""
    np.copyto(as_numpy(target), as_numpy(target._replace(address=source_address)))


def _share(first: ArrayInfo, second: ArrayInfo) -> bool:
    try:
        return np.shares_memory(as_numpy(first), as_numpy(second), max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def as_numpy(array: ArrayInfo) -> np.ndarray[Any, Any]:
    interface = {
        "version": 3,
        "data": (array.address, False),
        "typestr": f"|V{array.element.size}",
        "shape": array.shape,
        "strides": array.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
