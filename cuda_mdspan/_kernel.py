"""The Kernel that users hold. The ways to launch it are native, in `_launch/kernel/`."""

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, Never, NoReturn, cast

from cuda_mdspan._catalog import core_kernels
from cuda_mdspan._catalog.description import Contract, KernelDescription
from cuda_mdspan._catalog.keywords import name_with, template_keywords
from cuda_mdspan._frameworks.torch import entries, registry
from cuda_mdspan._frameworks.tracing import trace_example
from cuda_mdspan._launch.native import Function, Instances, KernelBase, Launcher, make_launch
from cuda_mdspan._model.errors import ArgumentError, Error
from cuda_mdspan._model.signature import Signature

launch = entries.wrap_launch(make_launch(core_kernels))


class _Help:
    """Makes `help(kernel)` show the kernel's declaration before the class's docstring."""

    def __init__(self, text: str | None) -> None:
        self._text = text

    def __get__(self, kernel: "Kernel | None", owner: type) -> str | None:
        return self._text if kernel is None else f"{kernel._declaration()}\n\n{inspect.getdoc(owner)}"


class Kernel(KernelBase):
    """A kernel whose arguments are checked against its C++ parameters at every launch.

    Get one from `Module.get_kernel` or `Kernel.from_core`. Any number of threads may share it.

    Arguments go by position or by their C++ names, and so do a template's. A launch returns the array for
    each `output` among them. Grids and blocks are in (x, y, z) order, and an entry may be an expression of
    extents' names.

    Examples
    --------
    >>> kernel[grid, block](x, y)  # or [grid, block, stream, shmem_size]
    >>> kernel.forall(x.size)(x, y)  # a thread for each element
    >>> y = kernel.grid_stride()(x, output())  # for a kernel that loops
    >>> launch(stream, config, kernel, x, y)  # as cuda.core.launch
    """

    __doc__ = _Help(__doc__)
    _is_resolved: bool

    def __init__(
        self,
        name: str,
        code: Function | Instances | Callable[[], Function | Instances],
        module: Any,
        contract: Contract,
        variant: Function | None = None,
    ) -> None:
        super().__init__(name, code)
        self._owner, self._contract = module, contract
        #: The code whose attributes it shows, if that is a variant. Each launch still finds its own.
        self._variant = variant
        if variant is None:
            entries.register(self)

    @classmethod
    def from_core(
        cls, kernel: Any, parameters: str, preamble: str = "", *, may_overlap: bool = False
    ) -> "Kernel":
        """Give a kernel that cuda.core compiled or loaded the parameter types that it was declared with.

        Parameters
        ----------
        kernel : cuda.core.Kernel
            It is kept alive by the result.
        parameters : str
            The C++ parameter list, such as ``"cuda_mdspan::view<float, 2> x, float a"``.
        preamble : str
            Code that declares any types of your own that the list names.
        may_overlap : bool
            As for `Module.get_kernel`.

        Raises
        ------
        ArgumentError
            If the list disagrees with the sizes that the driver reports, or with the kernel's mangled name.
        """
        function = core_kernels.declare(kernel, parameters, preamble)
        function.plan.may_overlap = bool(may_overlap)
        return cls(function.name, function, None, Contract(may_overlap=function.plan.may_overlap))

    @property
    def signature(self) -> Signature:
        """The parameters, as the compiler described them. ``str()`` gives the C++ parameter list."""
        return self._compiled().plan.signature.with_names()

    def specialize(self, /, *args: object, **keywords: object) -> "Kernel":
        """Return the instantiation that `args` would run, which for a plain kernel is the kernel itself."""
        return self._instantiation(self._prepare(args, keywords)[0])

    def _instantiation(self, function: Function) -> "Kernel":
        if function is self._function and self._variant is None:
            return self
        return cast(Kernel, self._owner._kernel(function.name, self._contract))

    def _template_keywords(self) -> tuple[str, ...]:
        self._resolve()
        # A plain kernel may share its name with a template, and its keywords are its own.
        is_plain = self._owner is None or (self._function and "<" not in self._function.name)
        return () if is_plain else template_keywords(self._owner._catalog._compiler, self.name)

    def _with_template_arguments(self, given: dict[str, object]) -> "Kernel":
        name = name_with(self._owner._catalog._compiler, self.name, given)
        return cast(Kernel, self._owner._kernel(name, self._contract))

    def _specialize_launch(self, launcher: Launcher, args: tuple[object, ...]) -> "Kernel":
        trace = trace_example(launcher, args)
        general, variant = self._instantiation(trace.function), trace.find_variant()
        if variant is trace.function:
            return general
        return Kernel(general.name, trace.function, self._owner, self._contract, variant)

    @property
    def attributes(self) -> Any:
        """As `cuda.core.Kernel.attributes`. The CPU target has the limits on threads and shared memory."""
        return self._compiled().attributes()

    @property
    def occupancy(self) -> Any:
        """As `cuda.core.Kernel.occupancy`."""
        return self._compiled().core_kernel().occupancy

    @property
    def handle(self) -> Any:
        """As `cuda.core.Kernel.handle`. It is that of the general code, which takes any arguments."""
        return (self._function or self._compiled()).core_kernel().handle

    def _launch_traced(self, framework: str, launcher: Launcher, args: tuple[object, ...]) -> Any:
        if framework == "torch":
            return entries.take_over(launcher, args)
        from cuda_mdspan._frameworks.jax import recording

        return recording.launch(launcher, args)

    def _traced_launcher(self, configuration: tuple[Any, ...], stream: object) -> Any:
        return entries.TracedLauncher(self, configuration, stream)

    def _make_key(self) -> str:
        return registry.key_of(
            self._instantiation(self._function) if self._variant and self._function else self
        )

    def _origin(self) -> KernelDescription:
        module = self._owner._description if self._owner else str(self.signature)
        return KernelDescription(module, self._contract)

    def _module(self) -> Any:
        """Return the kernel's Module, or None if it came from `from_core`."""
        return self._owner

    def _compiled(self) -> Function:
        self._resolve()
        if self._function is None:
            raise Error(
                f"{self.name} is a template, so this depends on its arguments. Ask kernel.specialize(*args), "
                "or give the template arguments to get_kernel."
            )
        return self._variant or self._function

    def __call__(self, /, *args: Never, **kwargs: Never) -> NoReturn:
        """Refuse the call, since a launch needs a grid. `Never` lets a type checker find the call too."""
        raise ArgumentError(
            f"{self.name} needs its grid and block in brackets, and then its arguments one by one:\n"
            "kernel[grid, block](*args), or cuda_mdspan.launch(stream, config, kernel, *args)."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._owner is None:
            raise Error(f"{self.name} came from Kernel.from_core, and has no source to pickle.")
        get_kernel, keywords = self._owner.get_kernel, self._contract.keywords()
        return functools.partial(get_kernel, **keywords) if keywords else get_kernel, (self.name,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Kernel":
        """Copy the module too if it has variables. Any other kernel has no state, and is its own copy."""
        if self._owner is None or not self._owner._has_variables():
            return self
        return cast(Kernel, copy.deepcopy(self._owner, memo)._kernel(self.name, self._contract))

    def _reduce_launcher(self, configuration: tuple[Any, ...], stream: object) -> tuple[Any, ...]:
        """Pickle a launcher as the public call that makes it, so no private name is stored."""
        sizing, size, block, shmem_size = configuration
        if sizing == "brackets":
            return operator.getitem, (self, (size, block, stream, shmem_size))
        make = operator.methodcaller(sizing, size, block=block, stream=stream, shmem_size=shmem_size)
        return operator.call, (make, self)

    def _declaration(self) -> str:
        if not self._is_resolved:
            return f"{self.name}(...)"
        if self._function is not None:
            return f"{self.name}({self.signature.declaration})"
        return f"{self.name}({', '.join(name or '_' for name in self._parameter_names()) or '...'})"

    def __repr__(self) -> str:
        return f"<cuda_mdspan.Kernel {self._declaration()}>"


entries.wrap_methods(Kernel)
