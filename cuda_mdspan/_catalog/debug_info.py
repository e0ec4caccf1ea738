"""The names of parameters, and the fields of structs, from a compile with debug information.

That compile is made only when one of them is needed, and its code never runs.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Parameter, Signature
from cuda_mdspan._reflect import dwarf, fields, reflection
from cuda_mdspan._reflect.dwarf import Entry, Tag, read_enumerators
from cuda_mdspan._reflect.mangling import variable_name

# The skeleton of each type by its spelling, and the answers that the skeletons refer to.
_Found = tuple[dict[str, fields.Skeleton | None], dict[int, list[reflection.Answer]]]
_Subjects = dict[str, Entry | None]


class DebugInfo:
    """Describes a module's variables and some `kernels`, given by their addresses, which share each compile.

    `compile` is as `Target.compile`. Names may be wanted at any time, so `lock` is taken to find them.
    """

    def __init__(
        self, compile: Callable[..., Compiled], kernels: Iterable[str], lock: threading.RLock
    ) -> None:
        self._compile, self._kernels, self._lock = compile, list(kernels), lock
        self._loaded: tuple[Compiled, dwarf.Unit] | None = None
        self._found: _Found | None = None

    def names(self, kernel: str, count: int) -> list[str | None]:
        """Name the parameters. A member of a pack gets None, as do all if the compile fails."""
        names = []
        with no_fork(), self._lock, contextlib.suppress(CompileError):
            names = [each.name if each.tag == Tag.PARAMETER else None for each in self._parameters(kernel)]
        if len(names) != count:
            return [None] * count
        return [name if name and name.isidentifier() and names.count(name) == 1 else None for name in names]

    def _enumerators(self, kernel: str, position: int) -> dict[str, int] | None:
        with no_fork(), self._lock, contextlib.suppress(CompileError, IndexError):
            return read_enumerators(self._parameters(kernel)[position].type)
        return None

    def complete(self, kernel: str, signature: Signature, needs_names: bool = False) -> Signature:
        """Add names, enumerators and fields. They take more compiles, so the first two may be put off."""
        described, has_fields = list(signature), any(map(fields.may_have_fields, signature))
        for at, each in enumerate(signature):
            if each.is_enum:
                later: Any = functools.cache(functools.partial(self._enumerators, kernel, at))
                described[at] = dataclasses.replace(each, enumerators=later)
        if not has_fields and not needs_names:
            return Signature(described, functools.partial(self.names, kernel, len(signature)))
        with _refusing(f"the parameters of {kernel.removeprefix('&::')}()"):
            if len(self._parameters(kernel)) != len(signature):
                raise CompileError("The compiler's debug information does not list them.")
            if has_fields:
                skeletons, answers = self._ask_about(kernel)
                for at, each in enumerate(described):
                    skeleton = skeletons[reflection.spell_parameter(kernel, at)]
                    described[at] = fields.with_fields(each, skeleton, answers)
        names = zip(described, self.names(kernel, len(signature)), strict=True)
        return Signature(dataclasses.replace(each, name=name) for each, name in names)

    def variable_with_fields(self, name: str, item: Parameter) -> Parameter:
        subject = reflection.spell_variable(name, managed=True)

        def subjects() -> _Subjects:
            unit = self._load()[1]
            for symbol in unit.symbols:
                if variable_name(symbol) == name and (entry := unit.find(symbol)):
                    return {subject: entry.type}
            raise CompileError("The compiler's debug information does not list it.")

        def enumerators() -> Any:
            with no_fork(), self._lock, contextlib.suppress(CompileError):
                return read_enumerators(subjects()[subject])

        if item.is_enum:
            later: Any = functools.cache(enumerators)
            return dataclasses.replace(item, enumerators=later)
        if not fields.may_have_fields(item):
            return item
        with _refusing(f"the variable {name}"):
            skeletons, answers = self._ask(subjects)
            return fields.with_fields(item, skeletons[subject], answers)

    def _load(self, addition: str = "") -> tuple[Compiled, dwarf.Unit]:
        if addition or not self._loaded:
            compiled = self._compile(self._kernels, addition, debug=True)
            self._loaded = compiled, dwarf.Unit(compiled.code)
        return self._loaded

    def _parameters(self, kernel: str) -> list[Entry]:
        compiled, unit = self._load()
        function, parameters = unit.find(compiled.symbols[kernel]), []
        for each in function.children(Tag.PARAMETER, Tag.PARAMETER_PACK) if function else ():
            members = [one._replace(tag=each.tag) for one in each.children(Tag.PARAMETER)]
            parameters += members if each.tag == Tag.PARAMETER_PACK else [each]
        return parameters

    def _ask_about(self, kernel: str) -> _Found:
        """Ask about the fields of all the kernels at once, or of this one alone if another is at fault."""

        def subjects(kernels: Iterable[str]) -> _Subjects:
            return {
                reflection.spell_parameter(each, at): parameter.type
                for each in kernels
                for at, parameter in enumerate(self._parameters(each))
            }

        if not self._found and self._kernels[1:]:
            self._found = {}, {}
            with contextlib.suppress(CompileError):
                self._found = self._ask(lambda: subjects(self._kernels))
        return self._found if self._found and self._found[0] else self._ask(lambda: subjects([kernel]))

    def _ask(self, subjects: Callable[[], _Subjects]) -> _Found:
        def gather(name_bases: bool) -> tuple[dict[str, fields.Skeleton | None], fields.Questions]:
            questions = fields.Questions(name_bases=name_bases)
            return {each: questions.skeleton(entry, each) for each, entry in subjects().items()}, questions

        def answer(name_bases: bool) -> _Found:
            skeletons, questions = gather(name_bases)
            if completion := questions.completion():
                self._load(completion)
                skeletons, questions = gather(name_bases)
            if not any(skeletons.values()):
                return skeletons, {}
            return skeletons, reflection.read_answers(self._compile([], questions.code()).code)

        with contextlib.suppress(CompileError):
            return answer(name_bases=True)
        return answer(name_bases=False)  # Two bases may be instances of one template, and so share a name.


@contextlib.contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Explain a failure to find fields. Going on would leave a struct checked by its size alone."""
    try:
        yield
    except CompileError as error:
        raise CompileError(
            f"The names and fields of {what} could not be found, so values could not be checked.\n{error}\n"
            "Mend that, or declare a void* or an array of bytes in the struct's place."
        ) from None
