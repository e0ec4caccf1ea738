"""The GPU target: NVRTC compiles, cuda.core loads, and `_launch/gpu` launches."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from cuda import core

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.includes import require_unchanged
from cuda_mdspan._compile.options import DEFAULT_ARCH, Options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._launch.gpu.memory import copy_from_device, copy_to_device, synchronize, variable_address
from cuda_mdspan._launch.native import Function, GpuFunction, current_device, gpu_available, on_device
from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._reflect import elf, patterns, reflection
from cuda_mdspan._reflect.mangling import variable_name
from cuda_mdspan._targets.gpu import nvrtc
from cuda_mdspan._targets.gpu.bounds import FailureRecord
from cuda_mdspan._targets.gpu.function import CoreFunction

_BOUNDS_HEADER = "cuda_mdspan/detail/bounds/gpu.cuh"
_IS_KERNEL = 0x10

# Code is never unloaded, since queued launches and graphs may still need it. Images that have no
# variables cannot be told apart, so modules of the same code share one.
_libraries: dict[object, Any] = {}


@functools.cache
def _arch(device: int) -> str:
    return f"sm_{core.Device(device).arch}"


class GpuTarget:
    function_type: type[Function] = GpuFunction

    def __init__(self, source: Source, options: Options, check_bounds: bool | None) -> None:
        self._source, self._options = source, options
        self._check_bounds = bool(check_bounds)
        own = _arch(current_device()) if gpu_available() else DEFAULT_ARCH
        self._arch = re.sub("^compute_", "sm_", str(options.get("arch", own)))
        # cuda.core fills in the current device's architecture, so that one does not count as a choice.
        self._arch_is_chosen = self._arch != own
        # Symbols in an anonymous namespace depend on all the text, so another device needs the same text.
        self._questions: dict[bytes, str] = {}

    def compile(
        self, kernels: Sequence[str] = (), questions: str = "", headers: Sequence[str] = (), arch: str = ""
    ) -> Compiled:
        # With both headers that ask questions, all the module's compiles share a precompiled header.
        headers = [reflection.HEADER, patterns.HEADER, *[_BOUNDS_HEADER] * self._check_bounds, *headers]
        options = self._options | {"arch": arch or self._arch}
        compiled = nvrtc.Unit(self._source, options, headers, questions, kernels).compile()
        if kernels:
            self._questions[compiled.code] = questions
        return compiled

    def kernel_symbols(self, compiled: Compiled) -> list[str]:
        functions = (each for each in elf.symbols(compiled.code) if each.type == elf.FUNCTION and each.shndx)
        return [symbol.name for symbol in functions if symbol.other & _IS_KERNEL]

    def variable_symbols(self, compiled: Compiled) -> dict[str, bool]:
        return {
            symbol.name: "constant" in symbol.section.name
            for symbol in elf.symbols(compiled.code)
            if symbol.size and symbol.section.name in (".nv.global", ".nv.global.init", ".nv.constant3")
        }

    def load(self, compiled: Compiled, kernels: Sequence[str], headers: Sequence[str]) -> "GpuImage":
        def code_for(device: int) -> bytes:
            if self._arch_is_chosen or _arch(device) == self._arch:
                return compiled.code
            other = self.compile(kernels, self._questions.get(compiled.code, ""), headers, _arch(device))
            require_unchanged(compiled.stamps, other.stamps)
            return other.code

        has_state = self._check_bounds or any(map(variable_name, self.variable_symbols(compiled)))
        return GpuImage(code_for, self._arch, has_state, self._check_bounds)


class GpuImage:
    def __init__(
        self, code_for: Callable[[int], bytes], arch: str, has_state: bool, check_bounds: bool
    ) -> None:
        self._code_for, self.arch = code_for, arch
        self._identity = object() if has_state else None
        self._lock = threading.RLock()
        self._loaded: dict[int, Any] = {}
        self._values: dict[str, bytes] = {}
        self._bounds = FailureRecord(self.library) if check_bounds else None

    def function(self, name: str, symbol: str, signature: Signature, probe: Compiled) -> CoreFunction:
        return CoreFunction(name, signature, lambda at: self.library(at).get_kernel(symbol), self._bounds)

    def library(self, device: int) -> Any:
        """The cuda.core ObjectCode for a device, with every variable that was set."""
        with self._lock:
            if device not in self._loaded:
                code = self._code_for(device)
                library = _libraries.setdefault((code, self._identity), core.ObjectCode.from_cubin(code))
                with on_device(device):
                    self._load(library, device)
                    for symbol, data in self._values.items():
                        copy_to_device(device, variable_address(library, symbol), data)
                self._loaded[device] = library
            return self._loaded[device]

    def _load(self, library: Any, device: int) -> None:
        try:
            library.get_module()
        except Exception as error:
            raise LaunchError(
                f"Code for {self.arch} could not be loaded on device {device}, which is {_arch(device)}: "
                f"{error}\nLeave `arch` out of the options to compile for the device."
            ) from error

    def write(self, symbol: str, data: bytes) -> None:
        with self._lock:
            for device, library in self._loaded.items():
                with on_device(device):
                    synchronize()
                    copy_to_device(device, variable_address(library, symbol), data)
            self._values[symbol] = data

    def read(self, symbol: str, size: int) -> bytes:
        device = current_device()
        with on_device(device):
            address = variable_address(self.library(device), symbol)
            synchronize()
            return copy_from_device(device, address, size)
