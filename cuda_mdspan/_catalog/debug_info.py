"""The names of parameters, and the fields of structs, from a compile with debug information.

That compile is made only when one of them is needed, and its code never runs.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import Parameter, Signature
from cuda_mdspan._reflect import dwarf, elf, fields, reflection
from cuda_mdspan._reflect.dwarf import Entry, Tag
from cuda_mdspan._reflect.mangling import variable_name

# The outline of each type by its spelling, and the answers that the outlines refer to.
_Found = tuple[dict[str, fields.Outline | None], dict[int, list[reflection.Answer]]]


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
        described, subjects = list(signature), self._subjects(kernel)
        for at, (subject, entry) in enumerate(subjects.items() if len(subjects) == len(signature) else ()):
            if fields.may_have_fields(signature[at]):
                if not self._found:
                    self._found = self._ask(
                        {k: v for each in self._kernels for k, v in self._subjects(each).items()}
                    )
                # Another struct may be at fault, which is no reason to know nothing of this one.
                outlines, answers = self._found if subject in self._found[0] else self._ask({subject: entry})
                described[at] = fields.with_fields(signature[at], outlines.get(subject), answers)
        names = zip(described, self.names(kernel, len(signature)), strict=True)
        return Signature(dataclasses.replace(each, name=name) for each, name in names)

    def variable_with_fields(self, name: str, item: Parameter) -> Parameter:
        if not fields.may_have_fields(item) or not (loaded := self._load()):
            return item
        symbols = (each.name for each in elf.symbols(loaded[0].code) if each.type != elf.FUNCTION)
        entry = next((loaded[1].find(symbol) for symbol in symbols if variable_name(symbol) == name), None)
        subject = reflection.spell_variable(name, managed=True)
        outlines, answers = self._ask({subject: entry and entry.type})
        return fields.with_fields(item, outlines.get(subject), answers)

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

    def _subjects(self, kernel: str) -> dict[str, Entry | None]:
        parameters = enumerate(self._parameters(kernel))
        return {reflection.spell_parameter(kernel, at): each.type for at, each in parameters}

    def _ask(self, subjects: dict[str, Entry | None]) -> _Found:
        questions = fields.Questions()
        outlines = {subject: questions.outline(entry, subject) for subject, entry in subjects.items()}
        if not any(outlines.values()):
            return outlines, {}
        try:
            return outlines, reflection.read_answers(self._compile([], questions.code()).code)
        except CompileError:  # A method may hide a base's field, and NVRTC takes no private type.
            return {}, {}
