"""What a target provides. Everything above this interface is the same for the GPU and the CPU."""

from collections.abc import Sequence
from typing import Protocol

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._launch.native import Function
from cuda_mdspan._model.signature import Signature


class Image(Protocol):
    """Compiled code with its own copy of the source's variables. It is loaded when first needed."""

    def function(self, name: str, symbol: str, signature: Signature, probe: Compiled) -> Function:
        """The kernel `symbol` of this image. `probe` is the compile that had `name` among its `kernels`."""

    def write(self, symbol: str, data: bytes) -> None:
        """Sets a variable, after all earlier launches and before all later ones."""

    def read(self, symbol: str, size: int) -> bytes:
        """Reads a variable, after all earlier launches."""


class Target(Protocol):
    """Compiles one module's source. It is made from a Source, its Options, and `check_bounds` or None."""

    #: A function of this type with no code checks a variable's value as this target's kernels would.
    function_type: type[Function]

    def compile(
        self, kernels: Sequence[str] = (), questions: str = "", headers: Sequence[str] = ()
    ) -> Compiled:
        """Compiles `reflection.HEADER`, `headers`, the source and `questions`, in that order.

        Each of `kernels` is instantiated, and its symbol is reported. Raises `diagnostics.Rejected`.
        """

    def kernel_symbols(self, compiled: Compiled) -> list[str]:
        """The symbols of all `__global__` functions."""

    def variable_symbols(self, compiled: Compiled) -> dict[str, bool]:
        """The symbols of all `__device__` and `__constant__` variables, and whether each is the latter."""

    def load(self, compiled: Compiled, kernels: Sequence[str], headers: Sequence[str]) -> Image:
        """An image of what `compile` made for these `kernels` and `headers`."""
