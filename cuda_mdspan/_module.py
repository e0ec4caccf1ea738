"""Module: source in, kernels out."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from cuda_mdspan._catalog.catalog import Catalog
from cuda_mdspan._catalog.description import Contract, ModuleDescription, Settings
from cuda_mdspan._catalog.shapes import read_shapes
from cuda_mdspan._compile.includes import Header, are_current, require_same
from cuda_mdspan._compile.linking import read_link
from cuda_mdspan._compile.options import Options, read_options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._compile.stored import without_libraries
from cuda_mdspan._kernel import Kernel
from cuda_mdspan._model.errors import ArgumentError, Error
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.settings import switch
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
    ) -> None:
        linked = read_link(link)
        fields = read_options(options, links=bool(linked))
        text = Source.from_string(source, fields.get("name"))
        settings = _read_settings(
            fields, name_expressions, target, check_bounds, track_writes, specialize, sanitize
        )
        self._compile(ModuleDescription(text, linked, settings))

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
    ) -> Self:
        """Compile a file. Its quoted includes are looked for beside it. The rest is as for `Module`."""
        module, linked = cls.__new__(cls), read_link(link)
        source, fields = Source.from_file(path), read_options(options, links=bool(linked))
        settings = _read_settings(
            fields, name_expressions, target, check_bounds, track_writes, specialize, sanitize
        )
        module._compile(ModuleDescription(source, linked, settings))
        return module

    def _compile(self, description: ModuleDescription) -> None:
        with no_fork():
            self._catalog = Catalog(description)
        self._description, self._lock = self._catalog.description, self._catalog.lock
        self._kernels: dict[tuple[str, Contract], Kernel] = {}

    @property
    def target(self) -> str:
        """Either "cuda" or "cpu"."""
        return self._description.settings.target

    @property
    def kernels(self) -> list[str]:
        """The names of the plain kernels, the templates and the `name_expressions`, sorted."""
        with no_fork(), self._lock:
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
            ``{"x": "... n", "w": "n"}``. A shape lists names, integers, ``_`` and at most one ``...``.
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
        key = name, contract = check_name(name, "kernel"), Contract(read_shapes(shapes), bool(may_overlap))
        if key not in self._kernels:
            with no_fork(), self._lock:
                if key not in self._kernels:
                    code = self._catalog.find(name, contract)
                    self._kernels.setdefault(key, Kernel(name, code, self, contract))
        return self._kernels[key]

    def set_global(self, name: str, value: object) -> None:
        """Set a ``__device__`` or ``__constant__`` variable, once the launches so far are done.

        `value` is checked as an argument of the variable's type would be. An array variable takes an
        array of its shape and element type, or nested sequences.
        """
        if self._wait_for_jax:
            self._wait_for_jax("set_global()")
        with no_fork(), self._lock:
            self._catalog.variables.set(name, value)

    def get_global(self, name: str) -> Any:
        """Return a copy of a variable, as a NumPy scalar or array, once the launches so far are done."""
        if self._wait_for_jax:
            self._wait_for_jax("get_global()")
        with no_fork(), self._lock:
            return self._catalog.variables.get(name)

    @property
    def _headers(self) -> Sequence[Header]:
        return self._description.headers

    def _has_variables(self) -> bool:
        return bool(self._catalog.variables.is_read_only)

    def _may_write_variables(self) -> bool:
        with no_fork(), self._lock:
            return bool(self._catalog.variables.not_const())

    def _changeable_variable(self, leads_to_writes: Callable[[Parameter, bytes], bool]) -> str | None:
        with no_fork(), self._lock:
            return self._catalog.variables.find_changeable(leads_to_writes)

    def __getstate__(self) -> dict[str, Any]:
        with no_fork(), self._lock:
            if held := ", ".join(self._catalog.variables.arrays):
                raise Error(f"{held} holds an address, which means nothing when unpickled.")
            return self._description.to_state() | {"values": dict(self._catalog.variables.values)}

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, tuple):  # Version 1
            (source, *settings), values = state
            self._compile(ModuleDescription(source, (), _read_settings(*settings)))
        else:
            stored, values = ModuleDescription.from_state(state), state["values"]
            self._compile(_relocate(stored)._replace(settings=_read_settings(*stored.settings)))
            require_same(without_libraries(stored.headers, self._headers), self._headers)
        for name, data in values.items():
            self._catalog.variables.store(name, data)

    def __repr__(self) -> str:
        return f"<cuda_mdspan.Module {self._description.source.name!r} for {self.target}>"


def _read_settings(
    options: Options,
    names: Iterable[str],
    target: str | None,
    check_bounds: Any,
    track_writes: Any = None,
    specialize: Any = None,
    sanitize: Any = None,
) -> Settings:
    """Check the names, and let the environment decide what the caller left open."""
    names = [check_name(name, "kernel") for name in ([names] if isinstance(names, str) else names)]
    target = target if target is not None else os.environ.get("CUDA_MDSPAN_TARGET") or "cuda"
    check_bounds = check_bounds if check_bounds is not None else switch("CUDA_MDSPAN_CHECK_BOUNDS")
    sanitize = bool(sanitize if sanitize is not None else switch("CUDA_MDSPAN_SANITIZE"))
    return Settings(options, names, target, check_bounds, track_writes, _read_level(specialize), sanitize)


def _read_level(given: Any) -> Any:
    text = os.environ.get("CUDA_MDSPAN_SPECIALIZE", "")
    if given is None and text not in ("", "layout", "shapes", "0"):
        raise ArgumentError(f"CUDA_MDSPAN_SPECIALIZE must be layout, shapes or 0, not {text!r}.")
    if given is None:
        return False if text == "0" else text or None
    if given is not False and not (isinstance(given, str) and given in ("layout", "shapes")):
        raise ArgumentError(f'specialize must be "layout", "shapes" or False, not {given!r}.')
    return given


def _relocate(stored: ModuleDescription) -> ModuleDescription:
    """Look for a pickle's headers in the working directory, unless they are still where they were."""
    if are_current({path: stamp for path, _, stamp in without_libraries(stored.headers)}):
        return stored
    link = [each.from_here() if isinstance(each, Source) else each for each in stored.link]
    return stored._replace(source=stored.source.from_here(), link=link)
