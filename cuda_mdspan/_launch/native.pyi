from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Protocol, SupportsIndex, TypeAlias

from cuda_mdspan._model.elements import Element
from cuda_mdspan._model.refusals import ArrayInfo
from cuda_mdspan._model.signature import Parameter, Signature
from cuda_mdspan._model.traits import Traits

_Size: TypeAlias = SupportsIndex | str
_Dims: TypeAlias = _Size | Sequence[_Size]

class Plan:
    @property
    def signature(self) -> Signature: ...

class Fixed:
    @property
    def info(self) -> ArrayInfo: ...
    @property
    def is_on_host(self) -> bool: ...

class Function:
    track_writes: bool
    stored: dict[str, list[Fixed]] | None
    launched_on: int
    def __init__(self, name: str, signature: Signature) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def plan(self) -> Plan: ...
    def core_kernel(self) -> Any: ...  # Each target's subclass has it.
    def pack_variable(
        self, subject: str, value: object, stores_address: bool
    ) -> tuple[bytes, list[Fixed], bool]: ...

class GpuFunction(Function):
    def __init__(self, name: str, signature: Signature, bounds: object = None) -> None: ...

class Instances:
    def __init__(
        self,
        instantiate: Callable[[tuple[Traits, ...]], Function],
        needs_shape: Sequence[bool],
        find_names: Callable[[], tuple[str | None, ...]],
    ) -> None: ...

class Output:
    def __init__(
        self,
        library_of: Callable[[Any, bool], object],
        shape: tuple[int, ...] | None,
        dtype: object,
        element: Element | None,
        fill: object,
    ) -> None: ...
    @property
    def shape(self) -> tuple[int, ...] | None: ...
    @property
    def dtype(self) -> Any: ...
    @property
    def element(self) -> Element | None: ...
    @property
    def fill(self) -> Any: ...

class Launcher:
    def __call__(self, /, *args: object, **keywords: object) -> Any: ...

class KernelBase:
    def __init__(self, name: str, code: Function | Instances) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def _function(self) -> Function | None: ...
    def __getitem__(
        self,
        key: tuple[_Dims, _Dims] | tuple[_Dims, _Dims, object] | tuple[_Dims, _Dims, object, _Size],
    ) -> Launcher: ...
    def forall(
        self,
        n: _Dims,
        *,
        block: _Dims | None = None,
        stream: object = None,
        shmem_size: _Size = 0,
    ) -> Launcher: ...
    def grid_stride(
        self,
        n: _Size | None = None,
        *,
        block: _Dims | None = None,
        stream: object = None,
        shmem_size: _Size = 0,
    ) -> Launcher: ...
    def pack(self, /, *args: object, **keywords: object) -> tuple[bytes, ...]: ...
    def _parameter_names(self) -> tuple[str | None, ...]: ...
    def _prepare(
        self, args: tuple[object, ...], keywords: dict[str, object]
    ) -> tuple[Function, tuple[bytes, ...]]: ...

class Abstract:
    def __init__(
        self,
        element: Element,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        readonly: bool = False,
        source: object = None,
    ) -> None: ...
    @property
    def source(self) -> Any: ...
    @property
    def info(self) -> ArrayInfo: ...

class Trace:
    def __init__(self, launcher: Launcher, args: tuple[object, ...], keywords: dict[str, object]) -> None: ...
    @property
    def function(self) -> Function: ...
    @property
    def results(self) -> Any: ...
    def leaves(self) -> list[tuple[Any, Parameter, int, int]]: ...

class _Launch(Protocol):
    def __call__(
        self,
        stream: object,
        config: object,
        kernel: object,
        *args: object,
        order_streams: bool = True,
        **keywords: object,
    ) -> Any: ...

def make_launch(adopter: ModuleType) -> _Launch: ...

class Input:
    def set(self, value: object) -> None: ...

class GraphBase:
    def input(self, value: object) -> Input: ...
    def launch(self, stream: object = None, *, order_streams: bool = True) -> None: ...
    def close(self) -> None: ...

class on_device:
    def __init__(self, device: int) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def gpu_available() -> bool: ...
def why_unavailable() -> str | None: ...
def check_status(status: int, doing: str) -> None: ...
def current_device() -> int: ...
def side_stream(device: int) -> int: ...
def ensure_context() -> None: ...
