"""Module: source in, kernels out."""

import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from cuda_mdspan._catalog.catalog import Catalog
from cuda_mdspan._compile.source import Options, Source, read_options
from cuda_mdspan._kernel import Kernel
from cuda_mdspan._model.errors import ArgumentError, Error
from cuda_mdspan._reflect.names import check_name
from cuda_mdspan._targets.gpu.target import GpuTarget
from cuda_mdspan._targets.protocol import Target

_SWITCH = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False, "": None}


class Module:
    """CUDA C++ source, compiled.

    Parameters
    ----------
    source : str
        Ordinary CUDA C++, in C++17 or newer. The CUDA, CCCL and ``cuda_mdspan`` headers need no flags.
    options : cuda.core.ProgramOptions or dict, optional
        A dict holds the same fields, and needs no GPU to construct.
    name_expressions : sequence of str
        Template instantiations to compile with the plain kernels, so that all share the variables.
    target : {"cuda", "cpu"}, optional
        By default ``CUDA_MDSPAN_TARGET``, or else "cuda".
    check_bounds : bool, optional
        Whether a bad mdspan index raises `BoundsError`. By default ``CUDA_MDSPAN_CHECK_BOUNDS``, or else
        off on the GPU and on for the CPU.

    Raises
    ------
    CompileError
        If the source does not compile. The compiler's warnings come as a `CompileWarning`.
    """

    __module__ = "cuda_mdspan"

    def __init__(
        self,
        source: str,
        options: Any | Mapping[str, Any] | None = None,
        *,
        name_expressions: Iterable[str] = (),
        target: str | None = None,
        check_bounds: bool | None = None,
    ) -> None:
        fields = read_options(options)
        self._compile(
            Source.from_string(source, fields.get("name")), fields, name_expressions, target, check_bounds
        )

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        options: Any | Mapping[str, Any] | None = None,
        *,
        name_expressions: Iterable[str] = (),
        target: str | None = None,
        check_bounds: bool | None = None,
    ) -> Self:
        """Compile a file. Its quoted includes are looked for beside it. The rest is as for `Module`."""
        module = cls.__new__(cls)
        module._compile(Source.from_file(path), read_options(options), name_expressions, target, check_bounds)
        return module

    def _compile(
        self,
        source: Source,
        options: Options,
        names: Iterable[str],
        target: str | None,
        check_bounds: bool | None,
    ) -> None:
        names = [check_name(name, "kernel") for name in ([names] if isinstance(names, str) else names)]
        target = target if target is not None else os.environ.get("CUDA_MDSPAN_TARGET") or "cuda"
        check_bounds = check_bounds if check_bounds is not None else _switch("CUDA_MDSPAN_CHECK_BOUNDS")
        self._recipe = (source, options, names, target, check_bounds)
        self._lock = threading.RLock()
        self._kernels: dict[str, Kernel] = {}
        self._catalog = Catalog(
            _make_target(target, source, options, check_bounds), source, names, self._lock
        )

    @property
    def target(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._recipe[3]

    def get_kernel(self, name: str) -> Kernel:
        """The kernel called `name`.

        That is a name such as ``"axpy"`` or ``"ns::axpy"``, with any template arguments after it. Those
        that are left out, or given as ``auto``, are inferred from each call.
        """
        name = check_name(name, "kernel")
        with self._lock:
            if name not in self._kernels:
                self._kernels[name] = Kernel(name, self._catalog.find(name), self.get_kernel)
            return self._kernels[name]

    def set_global(self, name: str, value: object) -> None:
        """Set a ``__device__`` or ``__constant__`` variable, once the launches so far are done.

        `value` is checked as an argument of the variable's type would be. An array variable takes an
        array of its shape and element type, or nested sequences.
        """
        with self._lock:
            self._catalog.variables.set(name, value)

    def get_global(self, name: str) -> Any:
        """A copy of a variable, as a NumPy scalar or array, once the launches so far are done."""
        with self._lock:
            return self._catalog.variables.get(name)

    def __getstate__(self) -> tuple[Any, ...]:
        variables = self._catalog.variables
        with self._lock:
            if variables.arrays:
                raise Error(
                    f"{', '.join(variables.arrays)} holds an address, which means nothing when unpickled."
                )
            return self._recipe, dict(variables.values)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        recipe, values = state
        self._compile(*recipe)
        for name, data in values.items():
            self._catalog.variables.store(name, data)

    def __repr__(self) -> str:
        return f"<cuda_mdspan.Module {self._recipe[0].name!r} for {self.target}>"


def _switch(variable: str) -> bool | None:
    text = os.environ.get(variable, "")
    if text.lower() not in _SWITCH:
        raise ArgumentError(f"{variable} must be 1 or 0, not {text!r}.")
    return _SWITCH[text.lower()]


def _make_target(name: str, source: Source, options: Options, check_bounds: bool | None) -> Target:
    if name == "cuda":
        return GpuTarget(source, options, check_bounds)
    if name == "cpu":
        from cuda_mdspan._targets.cpu import CpuTarget

        return CpuTarget(source, options, check_bounds)
    raise ArgumentError(f"The target (or CUDA_MDSPAN_TARGET) must be 'cuda' or 'cpu', not {name!r}.")
