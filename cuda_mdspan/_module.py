"""Module: source in, kernels out."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources.abc import Traversable
from typing import Any, Literal, Self

from cuda_mdspan._catalog.catalog import Catalog
from cuda_mdspan._catalog.description import Contract, ModuleDescription, read_settings
from cuda_mdspan._catalog.saving import make_bundle
from cuda_mdspan._catalog.shapes import read_shapes
from cuda_mdspan._compile.bundle import read_bundle, write_atomically
from cuda_mdspan._compile.includes import require_same
from cuda_mdspan._compile.linking import read_link
from cuda_mdspan._compile.options import read_options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._compile.stored import without_libraries
from cuda_mdspan._kernel import Kernel
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.errors import Error
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Parameter
from cuda_mdspan._reflect.names import check_name


class Module:
    """CUDA C++ source, compiled. `get_kernel` hands out its kernels.

    Parameters
    ----------
    source : str
        Ordinary CUDA C++. The standard, CUDA, CCCL, CuPy and ``cuda_mdspan`` headers need no flags.
    options : sequence of str, cuda.core.ProgramOptions or dict, optional
        Flags as CuPy and nvcc take them, or fields. A dict holds the fields of ``ProgramOptions``, needs no
        GPU to construct, and may give ``define_macro`` as a dict.
    name_expressions : sequence of str
        Template instantiations to compile with the plain kernels, so that all share the variables.
    link : sequence of str, path or cuda.core.ObjectCode, optional
        What defines the functions and variables that the source only declares: other sources, which get the
        same options, or relocatable code. A file's suffix says which it is.
    target : {"cuda", "cpu"}, optional
        By default ``CUDA_MDSPAN_TARGET``, or else "cuda". "cpu" runs the same kernels with no GPU.
    check_bounds : bool, optional
        Whether a bad mdspan index raises `BoundsError`. By default ``CUDA_MDSPAN_CHECK_BOUNDS``, or else
        off on the GPU and on for the CPU.
    track_writes : bool, optional
        Whether torch's autograd hears of each tensor that a launch may write. It does unless this is False.
    specialize : {"layout", "shapes", False}, optional
        What the compiler is told when a large launch gets a variant of its kernel: how the mdspans are laid
        out, or also every extent and stride. False makes no variants. By default ``CUDA_MDSPAN_SPECIALIZE``,
        or else "shapes" where torch.compile or jax.jit has fixed those, and "layout" elsewhere.
    sanitize : bool, optional
        Whether the CPU target watches each access for races, reads of what nothing wrote, and addresses
        outside the call's arrays. By default ``CUDA_MDSPAN_SANITIZE``, or else off. On the GPU it is refused.
    lazy : bool
        Whether to put off compiling, and starting CUDA, until a kernel is first called or looked into.
        Mistakes in the source, in a kernel's name and in `shapes` are then raised there.

    Raises
    ------
    CompileError
        If the source does not compile. The compiler's warnings come as a `CompileWarning`.

    Examples
    --------
    >>> module = Module("__global__ void scale(float* x, float a) { x[threadIdx.x] *= a; }")
    >>> x = numpy.ones(4, numpy.float32)
    >>> module.get_kernel("scale")[1, 4](x, 2)
    """

    #: Set once JAX may run the kernels at any time. No lock is held around it, as a callback may want one.
    _wait_for_jax: Callable[[str], None] | None = None

    def __init__(
        self,
        source: str,
        options: Any | Mapping[str, Any] | Sequence[str] | None = None,
        *,
        name_expressions: Iterable[str] = (),
        link: Iterable[Any] = (),
        target: str | None = None,
        check_bounds: bool | None = None,
        track_writes: bool | None = None,
        specialize: Literal["layout", "shapes", False] | None = None,
        sanitize: bool | None = None,
        lazy: bool = False,
    ) -> None:
        linked = read_link(link)
        fields = read_options(options, links=bool(linked))
        text = Source.from_string(source, fields.get("name"))
        settings = read_settings(
            fields, name_expressions, target, check_bounds, track_writes, specialize, sanitize
        )
        self._open(ModuleDescription(text, linked, settings), lazy)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        options: Any | Mapping[str, Any] | Sequence[str] | None = None,
        *,
        name_expressions: Iterable[str] = (),
        link: Iterable[Any] = (),
        target: str | None = None,
        check_bounds: bool | None = None,
        track_writes: bool | None = None,
        specialize: Literal["layout", "shapes", False] | None = None,
        sanitize: bool | None = None,
        lazy: bool = False,
    ) -> Self:
        """Compile a file. Its quoted includes are looked for beside it. The rest is as for `Module`."""
        module, linked = cls.__new__(cls), read_link(link)
        source, fields = Source.from_file(path), read_options(options, links=bool(linked))
        settings = read_settings(
            fields, name_expressions, target, check_bounds, track_writes, specialize, sanitize
        )
        module._open(ModuleDescription(source, linked, settings), lazy)
        return module

    @classmethod
    def load(
        cls,
        file: str | os.PathLike[str] | Traversable,
        *,
        target: str | None = None,
        check_bounds: bool | None = None,
        track_writes: bool | None = None,
        specialize: Literal["layout", "shapes", False] | None = None,
        sanitize: bool | None = None,
        lazy: bool = False,
    ) -> Self:
        """Open a bundle that `save` wrote, from a path or a file of `importlib.resources`.

        What it holds runs with no compiler, and anything else is compiled from the source inside. The
        keywords are as for `Module`, but `check_bounds` and `track_writes` default to the saved module's, and
        no new variants are made unless `specialize` is given.

        Raises
        ------
        Error
            If the file is no bundle, has been cut or altered, is too large, or has a newer format.
        """
        module, bundle = cls.__new__(cls), read_bundle(file)
        source, link, options = bundle.inputs
        tracks = False if track_writes is None and not bundle.track_writes else track_writes
        settings = read_settings(
            options, bundle.name_expressions, target, check_bounds, tracks, specialize, sanitize
        )
        if settings.check_bounds is None and bundle.check_bounds:
            settings = settings._replace(check_bounds=True)
        module._open(ModuleDescription(source, link, settings, bundle=bundle), lazy, bundle.values)
        return module

    def save(self, path: str | os.PathLike[str], arch: str | Iterable[str] | None = None) -> None:
        """Write a bundle, for `load`. It needs no GPU, and replaces the file whole or not at all.

        The bundle holds the source, your headers, linked code, and the values given to `set_global`. For each
        architecture it has the plain kernels, and every instantiation and variant made so far.

        Parameters
        ----------
        path : str or path
        arch : sequence of str, optional
            Such as ``["sm_80", "sm_90"]``. By default the module's own.
        """
        for kernel in list(self._kernels.values()):
            kernel._resolve()
        with no_fork(), self._catalog.lock:
            self._require_no_address("in a bundle")
            data = make_bundle(self._catalog, arch, os.fspath(path))
        write_atomically(path, data)

    def _open(
        self, description: ModuleDescription, lazy: bool, values: Mapping[str, bytes] | None = None
    ) -> None:
        """`values` are the bytes that variables start with."""
        self._given, self._first_values, self._is_lazy = description, dict(values or {}), bool(lazy)
        self._kernels, self._opening = dict[tuple[str, Contract], Kernel](), threading.RLock()
        self._made = None if lazy else self._compile()

    def _compile(self) -> Catalog:
        with no_fork():
            catalog = Catalog(self._given)
            for name, data in self._first_values.items():
                catalog.variables.store(name, data)
        return catalog

    @property
    def _catalog(self) -> Catalog:
        """A lazy module compiles here. If that fails, the next use tries again."""
        if self._made is None:
            with no_fork(), self._opening:
                catalog = self._made or self._compile()
                self._made = self._made or catalog  # A signal handler may have made one meanwhile.
        return self._made

    @property
    def _description(self) -> ModuleDescription:
        return self._catalog.description

    @property
    def target(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._given.settings.target

    @property
    def kernels(self) -> list[str]:
        """The names of the plain kernels, the templates and the `name_expressions`, sorted."""
        with no_fork(), self._catalog.lock:
            return self._catalog.kernels()

    def get_kernel(
        self, name: str, *, shapes: Mapping[str, Any] | None = None, may_overlap: bool = False
    ) -> Kernel:
        """Return the kernel called `name`.

        Parameters
        ----------
        name : str
            Such as ``"axpy"`` or ``"ns::axpy"``, with any template arguments after it. Those that are left
            out, or given as ``auto``, are inferred from each call.
        shapes : dict, optional
            The shapes that each launch requires, by the names of parameters or the paths of fields, as in
            ``{"x": "... n", "w": "n"}``. A shape lists names, integers, expressions such as ``n/2`` or
            ``cdiv(n, by)``, ``_`` and at most one ``...``.
            Within a call a name has one value, which an integer parameter of that name must equal too.
            For a pointer, a single name is the element count. Kernels that differ only in `shapes` share
            their code and their variables.
        may_overlap : bool
            Whether an mdspan that the kernel may write can share elements with another. By default only the
            very same view can.

        Raises
        ------
        CompileError
            If the module has no such kernel, or two.
        ArgumentError
            If `shapes` names no array, or contradicts the kernel's declaration.
        """
        return self._kernel(name, Contract(read_shapes(shapes), bool(may_overlap)), self._is_lazy)

    def _kernel(self, name: str, contract: Contract, is_lazy: bool = False) -> Kernel:
        """Find or make a kernel. Unless it `is_lazy`, one that has no code is refused and not kept."""
        key = name, _ = check_name(name, "kernel"), contract

        def find() -> Function | Instances:
            with no_fork(), self._catalog.lock:
                return self._catalog.find(name, contract)

        if key not in self._kernels:
            with no_fork(), contextlib.nullcontext() if is_lazy else self._catalog.lock:
                if key not in self._kernels:
                    self._kernels.setdefault(key, Kernel(name, find if is_lazy else find(), self, contract))
        if not is_lazy:
            self._kernels[key]._resolve()
        return self._kernels[key]

    def set_global(self, name: str, value: object) -> None:
        """Set a ``__device__`` or ``__constant__`` variable, once the launches so far are done.

        `value` is checked as an argument of the variable's type would be. An array variable takes an
        array of its shape and element type, or nested sequences.
        """
        if self._wait_for_jax:
            self._wait_for_jax("set_global()")
        with no_fork(), self._catalog.lock:
            self._catalog.variables.set(name, value)

    def get_global(self, name: str) -> Any:
        """Return a copy of a variable, as a NumPy scalar or array, once the launches so far are done."""
        if self._wait_for_jax:
            self._wait_for_jax("get_global()")
        with no_fork(), self._catalog.lock:
            return self._catalog.variables.get(name)

    def _has_variables(self) -> bool:
        return bool(self._catalog.variables.is_read_only)

    def _may_write_variables(self) -> bool:
        with no_fork(), self._catalog.lock:
            return bool(self._catalog.variables.not_const())

    def _changeable_variable(self, leads_to_writes: Callable[[Parameter, bytes], bool]) -> str | None:
        with no_fork(), self._catalog.lock:
            return self._catalog.variables.find_changeable(leads_to_writes)

    def _require_no_address(self, where: str) -> None:
        if held := ", ".join(self._catalog.variables.arrays):
            raise Error(f"{held} holds an address, which means nothing {where}.")

    def __getstate__(self) -> dict[str, Any]:
        if self._made is None:
            return self._given.to_state() | {"values": self._first_values, "lazy": True}
        with no_fork(), self._catalog.lock:
            self._require_no_address("when unpickled")
            return self._description.to_state() | {"values": dict(self._catalog.variables.values)}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # Version 1
            (source, *settings), values = state
            self._open(ModuleDescription(source, (), read_settings(*settings)), False, values)
            return
        stored, lazy = ModuleDescription.from_state(state), state.get("lazy", False)
        description = stored if stored.bundle else stored.relocated()
        self._open(description._replace(settings=read_settings(*stored.settings)), lazy, state["values"])
        if not lazy and not stored.bundle:
            found = self._description.headers
            require_same(without_libraries(stored.headers, found), found)

    def __repr__(self) -> str:
        return f"<cuda_mdspan.Module {self._given.source.name!r} for {self.target}>"
