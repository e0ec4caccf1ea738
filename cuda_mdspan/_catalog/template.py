"""A kernel template whose arguments come from each call."""

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence

from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.traits import Sort, Traits
from cuda_mdspan._reflect import inference
from cuda_mdspan._reflect.mangling import template_arguments
from cuda_mdspan._reflect.patterns import Pattern
from cuda_mdspan._reflect.types import split_template


class Template:
    """`given` holds the leading template arguments, with "auto" for each that is open.

    `build` makes the function for a full name, and `symbol_of` finds only its mangled name.
    """

    def __init__(
        self,
        name: str,
        given: Sequence[str],
        patterns: Sequence[Pattern],
        source: str,
        build: Callable[[str], Function],
        symbol_of: Callable[[str], str],
    ) -> None:
        self._name, self._patterns, self._build, self._symbol_of = name, patterns, build, symbol_of
        self._given = {position: text for position, text in enumerate(given) if text != "auto"}
        self._labels = _parameter_names(source, name)

    def instances(self) -> Instances:
        rows = (map(inference.needs_shape, pattern.parameters) for pattern in self._patterns)
        needs_shape = [any(column) for column in itertools.zip_longest(*rows)]
        return Instances(self._instantiate, needs_shape)

    def _instantiate(self, call: tuple[Traits, ...]) -> Function:
        if not all(traits.writable for traits in call if traits.sort is Sort.ARRAY):
            # If the kernel cannot work with const elements, its usual form says which argument is at fault.
            with contextlib.suppress(Rejected):
                return self._build(self._full_name(call, allow_const=True))
        try:
            return self._build(self._full_name(call, allow_const=False))
        except Rejected as error:
            raise CompileError(str(error)) from None

    def _full_name(self, call: tuple[Traits, ...], *, allow_const: bool) -> str:
        fitting = [pattern for pattern in self._patterns if len(pattern.parameters) == len(call)]
        if not fitting:
            counts = " or ".join(map(str, sorted({len(pattern.parameters) for pattern in self._patterns})))
            raise ArgumentError(f"{self._name}() takes {counts} arguments, but {len(call)} were given.")
        try:
            known = inference.infer(fitting[-1], call, allow_const=allow_const) | self._given
        except inference.Conflict as conflict:
            raise ArgumentError(
                f"{self._name}(): {self._label(conflict.args[0])} is {conflict.args[1]}.\n"
                "Make them agree, or give each a template parameter of its own."
            ) from None
        required = fitting[0].length
        if missing := [position for position in range(required) if position not in known]:
            raise self._cannot_infer(missing)
        # A default that stands before an inferred argument must be spelled out. It may use earlier ones.
        for position in range(max(known, default=0)):
            if position not in known:
                known[position] = self._default([known[earlier] for earlier in range(position)])
        return self._spell([known[position] for position in range(len(known))])

    def _default(self, earlier: list[str]) -> str:
        """The default of the template argument that follows `earlier`, from the compiler's mangled name."""
        arguments = template_arguments(self._symbol_of(self._spell(earlier)))
        if len(arguments) <= len(earlier):
            raise self._cannot_infer([len(earlier)])
        return arguments[len(earlier)].spell()

    def _spell(self, arguments: Sequence[str]) -> str:
        return f"{self._name}<{', '.join(arguments)}>"

    def _label(self, position: int) -> str:
        return self._labels.get(position, f"template argument {position + 1}")

    def _cannot_infer(self, missing: list[int]) -> ArgumentError:
        example = [
            self._given.get(position, self._labels.get(position, "...") if position in missing else "auto")
            for position in range(max([*missing, *self._given]) + 1)
        ]
        return ArgumentError(
            f"{self._name}(): {' and '.join(map(self._label, missing))} cannot be inferred from these "
            f"arguments.\nGive {'them' if missing[1:] else 'it'} with the name: "
            f"get_kernel({self._spell(example)!r})."
        )


def _parameter_names(source: str, kernel: str) -> dict[int, str]:
    """The names of the template parameters, where the source plainly shows them. They serve only messages."""
    bare = re.escape(kernel.rpartition("::")[2])
    found = re.findall(rf"template\s*(<[^;{{}}]*>)[^;{{}}<>]*__global__[^;{{}}]*?\b{bare}\s*\(", source)
    declarations = split_template(f"_{found[0]}")[1] if len(found) == 1 else None
    words = (re.findall(r"\w+", text.partition("=")[0]) for text in declarations or ())
    return {position: names[-1] for position, names in enumerate(words) if len(names) > 1}
