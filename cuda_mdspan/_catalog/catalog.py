"""Finds the code behind a kernel's name: in the module's first image, in another, or as a template."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from cuda_mdspan._catalog.compiler import Compiler, kernel_questions
from cuda_mdspan._catalog.template import Template
from cuda_mdspan._catalog.variables import Variables
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected, messages
from cuda_mdspan._compile.headers import headers_for
from cuda_mdspan._compile.source import Source
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.errors import CompileError, CompileWarning
from cuda_mdspan._reflect import patterns, reflection
from cuda_mdspan._reflect.mangling import source_name
from cuda_mdspan._reflect.types import split_template
from cuda_mdspan._targets import Image, Target

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


@dataclass
class _Entry:
    """What is known of one name."""

    #: The first image's kernels of this name. More than one are overloads.
    symbols: list[str] = field(default_factory=list)
    #: The compile that was asked about the name, and what it said.
    probe: Compiled | None = None
    answers: list[reflection.Answer] = field(default_factory=list)
    function: Function | None = None


class Catalog:
    """`lock` is the module's. It is held around `find`, and taken when a launch needs an instantiation."""

    def __init__(self, target: Target, source: Source, names: Sequence[str], lock: threading.RLock) -> None:
        self._target, self._source, self._lock = target, source, lock
        self._compiler = Compiler(target, source, names)
        self._warned: set[str] = set()
        self._images: dict[str, Image] = {}  # by kernel symbol
        self.variables = Variables(self._compiler)
        first = self._compiler.first
        self._add_image(first, list(first.symbols), headers_for(names))
        self._entries: dict[str, _Entry] = {}
        for symbol in self._images:
            if name := source_name(symbol):
                self._entries.setdefault(name, _Entry()).symbols.append(symbol)
        self._entries |= {name: _Entry([first.symbols[name]]) for name in names}
        self._note_answers(first, self._compiler.asked)

    def find(self, name: str) -> Function | Instances:
        entry = self._entries.get(name, _Entry())
        if entry.symbols[1:]:
            raise _overloaded(name)
        is_known = entry.symbols or entry.function or entry.probe is self._compiler.first
        try:
            return self._function(name) if is_known else self._find_template(name)
        except Rejected as error:
            raise CompileError(str(error)) from None

    def _find_template(self, name: str) -> Function | Instances:
        head, arguments = split_template(name)
        given, ask = arguments or [], self._compiler.compile
        headers = [patterns.HEADER, *self._compiler.headers_for([name])]
        try:
            found = patterns.find_patterns(head, given, lambda text: ask([], text, headers).code)
        except Rejected:
            found = []
        is_open = found and any(map(patterns.has_holes, found[-1].parameters))
        if found and ("auto" in given or is_open or found[0].length > len(given)):
            template = Template(head, given, found, self._source.text, self._function, self._symbol_of)
            return template.instances()
        # A template that runs on its defaults alone still needs its brackets.
        return self._function(f"{name}<>" if found and arguments is None else name)

    def _symbol_of(self, name: str) -> str:
        with self._lock:
            return self._reflect(name)[1].symbols[name]

    def _function(self, name: str) -> Function:
        with self._lock:
            entry, probe = self._reflect(name)
            if entry.function is None:
                symbol = probe.symbols[name]
                if symbol not in self._images and symbol not in self._target.kernel_symbols(probe):
                    raise self._unknown(name)
                signature = reflection.to_signature(name, entry.answers)
                # An anonymous namespace is mangled differently from one compile to the next.
                if entry.symbols and source_name(symbol) == source_name(entry.symbols[0]):
                    symbol = entry.symbols[0]
                if symbol not in self._images:
                    self._add_image(probe, [name], self._compiler.headers_for([name]))
                entry.function = self._images[symbol].function(name, symbol, signature, probe)
            return entry.function

    def _reflect(self, name: str) -> tuple[_Entry, Compiled]:
        if name in self._entries and not self._entries[name].probe:
            # One compile answers for all. Another kernel may be at fault, which is no reason to refuse this.
            with contextlib.suppress(Rejected):
                self._ask([each for each, e in self._entries.items() if len(e.symbols) == 1 and not e.probe])
        while not ((entry := self._entries.get(name)) and entry.probe):
            try:
                self._ask([name])
            except Rejected:
                raise self._explain(name) from None
        return entry, entry.probe

    def _ask(self, names: Sequence[str]) -> None:
        self._note_answers(self._compiler.compile(names, kernel_questions(names)), names)

    def _note_answers(self, probe: Compiled, names: Sequence[str]) -> None:
        answers = reflection.read_answers(probe.code)
        for number, name in enumerate(names):
            entry = self._entries.get(name) or _Entry()
            entry.answers, entry.probe = answers[number], probe
            self._entries[name] = entry

    def _explain(self, name: str) -> CompileError:
        """Why our question about `name` failed, found by compiling without it."""
        try:
            compiled = self._compiler.compile([name])
        except Rejected as error:
            if error.in_source:
                return error
            return _overloaded(name) if name in self._entries else self._unknown(name)
        if compiled.symbols[name] not in self._target.kernel_symbols(compiled):
            return self._unknown(name)
        return CompileError(f"{name}() has a parameter of a type that cannot be filled from Python.")

    def _unknown(self, name: str) -> CompileError:
        known = ", ".join(sorted(each for each, entry in self._entries.items() if entry.symbols)) or "none"
        return CompileError(
            f"{self._source.name} has no kernel {name!r}. Its plain kernels are: {known}.\n"
            "If it is a template, check the number and the kinds of its arguments, or give them all."
        )

    def _add_image(self, compiled: Compiled, names: Sequence[str], headers: Sequence[str]) -> None:
        image = self._target.load(compiled, names, headers)
        self.variables.add_image(image, compiled, ", ".join(names))
        said = messages(compiled.log, is_first=not self._images)
        fresh = [message for message in said if message not in self._warned]
        for symbol in self._target.kernel_symbols(compiled):
            self._images.setdefault(symbol, image)
        self._warned.update(fresh)
        if fresh:
            warnings.warn("\n\n".join(fresh), CompileWarning, stacklevel=_callers_level())


def _overloaded(name: str) -> CompileError:
    return CompileError(
        f"The name {name} does not say which kernel is meant. If it is overloaded, rename one. "
        'If it is extern "C" inside a namespace, give the namespace too.'
    )


def _callers_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
