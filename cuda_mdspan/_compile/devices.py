"""The architecture to compile for. A process that has started CUDA cannot fork, so that is put off."""

import ctypes
import functools
import os
from collections.abc import Iterable

from cuda import core

from cuda_mdspan._launch.native import current_device, gpu_available

#: What is compiled for when there is no GPU to ask and no `arch` was given.
DEFAULT_ARCH = "sm_90"


@functools.cache
def arch_of(device: int) -> str:
    return f"sm_{core.Device(device).arch}"


def default_arch() -> str:
    """This starts CUDA."""
    return arch_of(current_device()) if gpu_available() else DEFAULT_ARCH


def has_cuda_started() -> bool:
    try:
        count_devices = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD).cuDeviceGetCount
    except OSError:
        return False
    return not count_devices(ctypes.byref(ctypes.c_int())) and gpu_available()


def runs_on(arch: str, own: str) -> bool:
    """Tell whether a cubin runs on a device: on its own or a later minor version, unless it is as sm_90a."""
    wanted, found = (divmod(int(each.strip("sm_af")), 10) for each in (arch, own))
    return wanted == found or (wanted[0] == found[0] and wanted < found and not arch.endswith("a"))


def choose_arch(archs: Iterable[str], own: str) -> str:
    """Choose the closest that runs on a device. If none does, it is the device's `own`."""
    fitting = (arch for arch in archs if runs_on(arch, own))
    return max(fitting, key=lambda arch: (int(arch.strip("sm_af")), len(arch)), default=own)
