"""A kernel template whose arguments come from each call."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence

from cuda_mdspan._catalog.compiler import Compiler, address_of
from cuda_mdspan._catalog.shapes import Shapes, apply_shapes, with_output_ranks
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.elements import Kind
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._model.traits import Sort, Traits
from cuda_mdspan._reflect import inference
from cuda_mdspan._reflect.declarations import read_template
from cuda_mdspan._reflect.mangling import template_arguments
from cuda_mdspan._reflect.patterns import Pattern, holes_in


class Template:
    """Infers instantiations. `given` holds the leading template arguments, with "auto" for each that is open.

    From an instantiation's full name, `build` gives its code and `symbol_of` its mangled name.
    """

    def __init__(
        self,
        name: str,
        given: Sequence[str],
        patterns: Sequence[Pattern],
        shapes: Shapes,
        compiler: Compiler,
        build: Callable[[str], Function],
        symbol_of: Callable[[str], str],
    ) -> None:
        self._name, self._patterns, self._shapes = name, patterns, shapes
        self._compiler, self._build, self._symbol_of = compiler, build, symbol_of
        self._given = {position: text for position, text in enumerate(given) if text != "auto"}
        self._declaration = functools.cache(lambda: read_template(compiler.own_text(), name))
        self._names = functools.cache(self._find_names)
        if shapes and any(names := self._names()):
            declared = map(inference.declared_parameter, self._fitting(len(names))[-1].parameters, names)
            apply_shapes(name, Signature(declared), shapes)

    def instances(self) -> Instances:
        rows = (map(inference.needs_shape, pattern.parameters) for pattern in self._patterns)
        needs_shape = [any(column) for column in itertools.zip_longest(*rows)]
        return Instances(self._instantiate, needs_shape, self._names)

    def _find_names(self) -> tuple[str | None, ...]:
        """Read the parameters' names from the text or, where a macro hides them, from an instantiation."""
        written = self._declaration().parameters
        if not self._fitting(len(written)):
            written = (None,) * len(self._patterns[0].parameters)
        if all(written):
            return written
        for call in inference.trial_calls(self._fitting(len(written))[-1]):
            with contextlib.suppress(ArgumentError, CompileError):
                address = address_of(self._full_name(call, allow_const=False))
                if any(names := self._compiler.debug_info([address]).names(address, len(call))):
                    return tuple(names)
        return written

    def _fitting(self, count: int) -> list[Pattern]:
        return [pattern for pattern in self._patterns if len(pattern.parameters) == count]

    def _instantiate(self, call: tuple[Traits, ...]) -> Function:
        call = with_output_ranks(call, self._names(), self._shapes) if self._shapes else call
        if not all(traits.writable for traits in call if traits.sort is Sort.ARRAY):
            # If the kernel cannot work with const elements, its usual form says which argument is at fault.
            with contextlib.suppress(Rejected):
                return self._build(self._full_name(call, allow_const=True))
        try:
            return self._build(self._full_name(call, allow_const=False))
        except Rejected as error:
            raise CompileError(str(error)) from None

    def _full_name(self, call: tuple[Traits, ...], *, allow_const: bool) -> str:
        if not (fitting := self._fitting(len(call))):
            counts = " or ".join(map(str, sorted({len(pattern.parameters) for pattern in self._patterns})))
            raise ArgumentError(f"{self._name}() takes {counts} arguments, but {len(call)} were given.")
        try:
            known = inference.infer(fitting[-1], call, allow_const=allow_const) | self._given
        except inference.Conflict as conflict:
            raise ArgumentError(
                f"{self._name}(): {self._label(conflict.args[0])} is {conflict.args[1]}.\n"
                "Make them agree, or give each a template parameter of its own."
            ) from None
        required = fitting[0].length  # It counts each "auto", though that may have a default.
        if (declared := self._declaration().required) is not None:
            required = min(required, declared)
        if missing := [position for position in range(required) if position not in known]:
            raise self._untyped(missing, fitting[-1], call) or self._cannot_infer(missing)
        # A default that stands before an inferred argument must be spelled out. It may use earlier ones.
        for position in range(max(known, default=0)):
            if position not in known:
                known[position] = self._default([known[earlier] for earlier in range(position)])
        return self._spell([known[position] for position in range(len(known))])

    def _default(self, earlier: list[str]) -> str:
        """Read the default of the template argument after `earlier` from the compiler's mangled name."""
        arguments = template_arguments(self._symbol_of(self._spell(earlier)))
        if len(arguments) <= len(earlier):
            raise self._cannot_infer([len(earlier)])
        return arguments[len(earlier)].spell()

    def _spell(self, arguments: Sequence[str]) -> str:
        return f"{self._name}<{', '.join(arguments)}>"

    def _label(self, position: int, unnamed: str = "") -> str:
        names = dict(enumerate(self._declaration().template_parameters))
        return names.get(position) or unnamed or f"template argument {position + 1}"

    def _untyped(self, missing: list[int], pattern: Pattern, call: Sequence[Traits]) -> ArgumentError | None:
        """Make the error for an argument that would have settled one of `missing`, if it had a C++ type."""
        arguments = enumerate(zip(pattern.parameters, call, strict=True), 1)
        for number, (parameter, traits) in sorted(arguments, key=lambda each: each[1][1].sort is Sort.OUTPUT):
            positions = holes_in(parameter) & set(missing)
            if traits.element.kind is Kind.RECORD and positions:
                return None  # Only its name says which struct it is.
            if traits.sort is Sort.OUTPUT and positions:
                return ArgumentError(
                    f"{self._name}(): {self._label(min(positions))} cannot be inferred from argument {number}"
                    ", which is yet to be allocated.\nGive its dtype and shape: cm.output(shape, dtype=...)."
                )
            if traits.element.kind is not Kind.OPAQUE or not positions:
                continue
            if traits.sort is Sort.ARRAY:
                return ArgumentError(
                    f"{self._name}(): {self._label(min(positions))} cannot be inferred from argument {number}"
                    ", whose elements have no C++ type, as datetime64, timedelta64 and strings have none.\n"
                    "Pass a view of it as numbers, such as x.view('int64') for datetime64 or timedelta64."
                )
            return ArgumentError(
                f"{self._cannot_infer(missing)}\nArgument {number} is missing, or is neither an array nor a "
                "number. Nothing is inferred from a struct's fields. For a datetime64 or a timedelta64, "
                "pass x.view('int64')."
            )
        return None

    def _cannot_infer(self, missing: list[int]) -> ArgumentError:
        example = [
            self._given.get(position, self._label(position, "...") if position in missing else "auto")
            for position in range(max([*missing, *self._given]) + 1)
        ]
        return ArgumentError(
            f"{self._name}(): {' and '.join(map(self._label, missing))} cannot be inferred from these "
            f"arguments.\nGive {'them' if missing[1:] else 'it'} by keyword, or with the name: "
            f"get_kernel({self._spell(example)!r})."
        )
