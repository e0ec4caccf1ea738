"""The names of parameters, and the fields of structs, from a compile with debug information.

That compile is made only when one of them is needed, and its code never runs.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import Parameter, Signature
from cuda_mdspan._reflect import dwarf, elf, fields, reflection
from cuda_mdspan._reflect.dwarf import Entry, Tag
from cuda_mdspan._reflect.mangling import variable_name

# Each parameter's outline by kernel or variable, and the answers that the outlines refer to.
_Found = tuple[dict[str, list[fields.Outline | None]], dict[int, list[reflection.Answer]]]


class DebugInfo:
    """That of the variables, and of some `kernels`, by their addresses, which share each compile.

    `compile` is as `Target.compile`.
    """

    def __init__(self, compile: Callable[..., Compiled], kernels: Iterable[str]) -> None:
        self._compile, self._kernels = compile, list(kernels)
        self._loaded: tuple[Compiled, dwarf.Unit] | None = None
        self._is_tried = False
        self._found: _Found | None = None

    def names(self, kernel: str, count: int) -> list[str | None]:
        """The members of a pack have no names of their own."""
        names = [each.name if each.tag == Tag.PARAMETER else None for each in self._parameters(kernel)]
        if len(names) != count:
            return [None] * count
        return [name if name and name.isidentifier() and names.count(name) == 1 else None for name in names]

    def with_fields(self, kernel: str, signature: Signature) -> Signature:
        """The signature with its names and fields."""
        described = list(signature)
        if any(map(fields.may_have_fields, signature)):
            self._found = self._found or self._ask_kernels(self._kernels)
            # Another kernel's struct may be at fault.
            outlines, answers = self._found if kernel in self._found[0] else self._ask_kernels([kernel])
            if len(outlines.get(kernel, ())) == len(signature):
                pairs = zip(signature, outlines[kernel], strict=True)
                described = [fields.with_fields(each, outline, answers) for each, outline in pairs]
        names = zip(described, self.names(kernel, len(signature)), strict=True)
        return Signature(dataclasses.replace(each, name=name) for each, name in names)

    def variable_with_fields(self, name: str, item: Parameter) -> Parameter:
        if not fields.may_have_fields(item) or not (loaded := self._load()):
            return item
        symbols = (each.name for each in elf.symbols(loaded[0].code) if each.type != elf.FUNCTION)
        entry = next((loaded[1].find(symbol) for symbol in symbols if variable_name(symbol) == name), None)
        outlines, answers = self._ask(
            {name: [(entry and entry.type, reflection.spell_variable(name, managed=True))]}
        )
        return fields.with_fields(item, outlines.get(name, [None])[0], answers)

    def _load(self) -> tuple[Compiled, dwarf.Unit] | None:
        """Nothing is known of code that compiles only when optimised, or whose headers have changed."""
        if not self._is_tried:
            with contextlib.suppress(CompileError, ValueError):
                compiled = self._compile(self._kernels, "", debug=True)
                self._loaded = compiled, dwarf.Unit(compiled.code)
            self._is_tried = True
        return self._loaded

    def _parameters(self, kernel: str) -> list[Entry]:
        loaded = self._load()
        function = loaded and loaded[1].find(loaded[0].symbols[kernel])
        parameters = []
        for each in function.children(Tag.PARAMETER, Tag.PARAMETER_PACK) if function else ():
            members = [one._replace(tag=each.tag) for one in each.children(Tag.PARAMETER)]
            parameters += members if each.tag == Tag.PARAMETER_PACK else [each]
        return parameters

    def _ask_kernels(self, kernels: Sequence[str]) -> _Found:
        def subjects(kernel: str) -> list[tuple[Entry | None, str]]:
            parameters = enumerate(self._parameters(kernel))
            return [(each.type, reflection.spell_parameter(kernel, at)) for at, each in parameters]

        return self._ask({kernel: subjects(kernel) for kernel in kernels})

    def _ask(self, subjects: dict[str, list[tuple[Entry | None, str]]]) -> _Found:
        questions = fields.Questions()
        outlines = {name: [questions.outline(*each) for each in found] for name, found in subjects.items()}
        if not any(map(any, outlines.values())):
            return outlines, {}
        try:
            return outlines, reflection.read_answers(self._compile([], questions.code()).code)
        except CompileError:  # A method or a static member may hide a base's field.
            return {}, {}
