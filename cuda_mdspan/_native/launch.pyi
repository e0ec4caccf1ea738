from collections.abc import Callable, Sequence
from typing import SupportsIndex, TypeAlias

from cuda_mdspan._native.function import Function
from cuda_mdspan._native.instances import Instances

_Dims: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

class Recorder: ...

class Launcher:
    def __call__(self, *args: object) -> None: ...

class KernelBase:
    def __init__(self, name: str, code: Function | Instances) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def _function(self) -> Function | None: ...
    def __getitem__(
        self,
        key: tuple[_Dims, _Dims] | tuple[_Dims, _Dims, object] | tuple[_Dims, _Dims, object, SupportsIndex],
    ) -> Launcher: ...
    def forall(
        self,
        n: SupportsIndex,
        *,
        block: _Dims | None = None,
        stream: object = None,
        shmem_size: SupportsIndex = 0,
    ) -> Launcher: ...
    def grid_stride(
        self,
        n: SupportsIndex,
        *,
        block: _Dims | None = None,
        stream: object = None,
        shmem_size: SupportsIndex = 0,
    ) -> Launcher: ...
    def pack(self, *args: object) -> tuple[bytes, ...]: ...
    def _prepare(self, args: tuple[object, ...]) -> tuple[Function, tuple[bytes, ...]]: ...

def launch(
    stream: object, config: object, kernel: object, *args: object, order_streams: bool = True
) -> None: ...
def set_adopter(function: Callable[[object], KernelBase]) -> None: ...
