"""A cubin on each device that needs it, and the copies of its variables there."""

import functools
import threading
import weakref
from collections.abc import Callable, Container
from typing import NamedTuple

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.devices import arch_of, runs_on
from cuda_mdspan._compile.linking import require_single
from cuda_mdspan._launch.driver.memory import copy_from_device, copy_to_device, synchronize
from cuda_mdspan._launch.native import current_device, on_device
from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._reflect.mangling import variable_name
from cuda_mdspan._reflect.outline import Outline
from cuda_mdspan._targets.analysis import Analysis
from cuda_mdspan._targets.gpu.bounds import FailureRecord
from cuda_mdspan._targets.gpu.function import CoreFunction
from cuda_mdspan._targets.gpu.library import Library, new_lease

_LARGEST_TO_COPY = 16 << 20  # Each variant has its own copy of the variables.

# Images that have no state cannot be told apart, so modules of the same code share their libraries for good,
# and their record of failures.
_shared: dict[bytes, dict[bytes, Library]] = {}
_records: weakref.WeakValueDictionary[object, FailureRecord] = weakref.WeakValueDictionary()


class Code(NamedTuple):
    """What the target knows of an image. `for_device` gives a cubin, and the architecture that it is for."""

    for_device: Callable[[int], tuple[bytes, str]]
    analysis: Analysis
    managed: Container[str]
    repeated: Container[str]
    #: Equal for images that may share a library. Empty for one that has state.
    identity: bytes
    #: Whether it is worth unloading, and the bytes that would free.
    is_temporary: bool
    size: int


class GpuImage:
    def __init__(self, code: Code, check_bounds: bool) -> None:
        self._code, self.may_write = code, code.analysis.may_write
        self._lock = threading.RLock()
        self._libraries = _shared.setdefault(code.identity, {}) if code.identity else {}  # by cubin
        self._loaded: dict[int, Library] = {}  # by device
        self._lease = new_lease() if code.is_temporary else None
        self._values: dict[str, bytes] = {}
        self._functions: list[CoreFunction] = []
        # A bit for each device that kernels have run on since a variable was set. Under None, at any time.
        self._launched_on: dict[str | None, int] = {None: 0}
        self._bounds = FailureRecord(self.library) if check_bounds else None
        if self._bounds and code.identity:
            self._bounds = _records.setdefault(code.identity, self._bounds)

    def function(
        self, name: str, symbol: str, signature: Signature, probe: Compiled, number: int
    ) -> CoreFunction:
        require_single(symbol, self._code.repeated, name)
        function = CoreFunction(name, signature, lambda on: self.library(on).kernel(symbol), self._bounds)
        function.lease = self._lease
        function.plan.habits = functools.partial(self._code.analysis.habits, symbol)
        self._functions.append(function)
        return function

    def outline(self, symbol: str) -> Outline | None:
        return self._code.analysis.outline(symbol) if self._code.size <= _LARGEST_TO_COPY else None

    def library(self, device: int) -> Library:
        """Return the library for a device, loaded and with every variable that was set."""
        with no_fork(), self._lock:
            if device not in self._loaded:
                with on_device(device):
                    self._load(device)
            return self._loaded[device]

    def _load(self, device: int) -> None:
        cubin, arch = self._code.for_device(device)
        try:
            if cubin not in self._libraries:
                self._libraries.setdefault(cubin, Library(cubin, self._lease, self._code.size))
            library = self._libraries[cubin]
            library.load_here()
        except LaunchError as error:
            own = arch_of(device)
            advice = (
                "" if runs_on(arch, own) else "\nLeave `arch` out of the options to compile for the device."
            )
            raise LaunchError(
                f"Code for {arch} could not be loaded on device {device}, which is {own}: {error}{advice}"
            ) from error
        # A library has one copy of a managed variable, which another device may have written by now.
        is_in_use = any(library is each for each in self._loaded.values())
        written = dict[str, bytes]()
        while written != self._values:  # A signal handler may set one meanwhile.
            written = dict(self._values)
            for symbol, data in written.items():
                if not (is_in_use and symbol in self._code.managed):
                    copy_to_device(device, self._address(library, symbol), data)
        self._loaded[device] = library

    def _address(self, library: Library, symbol: str) -> int:
        return library.address(symbol, is_managed=symbol in self._code.managed)

    def write(self, symbol: str, data: bytes) -> None:
        require_single(symbol, self._code.repeated)
        with self._lock:
            self._note_launches()
            self._synchronize()
            self._launched_on[symbol], self._values[symbol] = 0, data
            for device, library in list(self._loaded.items()):
                with on_device(device):
                    copy_to_device(device, self._address(library, symbol), data)

    def read(self, symbol: str, size: int) -> bytes:
        """Read the copy of a variable that kernels may have written. The current device's comes first."""
        require_single(symbol, self._code.repeated)
        with self._lock:
            self._note_launches()
            mask, current = self._launched_on.get(symbol, self._launched_on[None]), current_device()
            devices = [device for device in sorted(self._loaded) if mask >> (device & 63) & 1]
            if symbol in self._code.managed:
                self._synchronize()
            copies = {self._read(at, symbol, size) for at in (devices if current not in devices else [])}
            if len(copies) > 1:
                raise LaunchError(
                    f"get_global(): kernels on devices {devices} have left different values in their "
                    f"copies of {variable_name(symbol)}. Make the device whose copy you want current."
                )
            return copies.pop() if copies else self._read(current, symbol, size)

    def _read(self, device: int, symbol: str, size: int) -> bytes:
        with on_device(device):
            address = self._address(self.library(device), symbol)
            synchronize()
            return copy_from_device(device, address, size)

    def _synchronize(self) -> None:
        for device in list(self._loaded):
            with on_device(device):
                synchronize()

    def _note_launches(self) -> None:
        for function in self._functions:
            if mask := function.launched_on:
                self._launched_on = {symbol: known | mask for symbol, known in self._launched_on.items()}
                function.launched_on ^= mask
