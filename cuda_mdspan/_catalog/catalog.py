"""Finds the code behind a kernel's name: in the module's first image, in another, or as a template."""

import contextlib
import os
import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Sequence

from cuda_mdspan._catalog.compiler import Compiler, kernel_questions
from cuda_mdspan._catalog.template import Template
from cuda_mdspan._catalog.variables import Variables
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.source import Source
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.errors import CompileError, CompileWarning
from cuda_mdspan._reflect import inference, patterns, reflection
from cuda_mdspan._reflect.names import source_name, split_template
from cuda_mdspan._targets.protocol import Image, Target

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_UNUSED_FUNCTION = r'function ".*" was declared but never referenced'


class Catalog:
    """`lock` is the module's. It is held around `find`, and taken when a launch needs an instantiation."""

    def __init__(self, target: Target, source: Source, names: Sequence[str], lock: threading.RLock) -> None:
        self._target, self._source, self._lock = target, source, lock
        self._compiler = Compiler(target, source, names)
        self._warned: set[str] = set()
        self._functions: dict[str, Function] = {}
        self._images: dict[str, Image] = {}  # by kernel symbol
        self._answers: dict[str, tuple[Compiled, list[reflection.Answer]]] = {}
        self.variables = Variables(self._compiler)
        first = self._compiler.first
        self._add_image(first, list(first.symbols), inference.headers_for(names))
        self._note_answers(first, self._compiler.asked)
        plain = {symbol: name for symbol in self._images if (name := source_name(symbol))}
        self._plain = Counter(plain.values())
        self._listed = {name: first.symbols[name] for name in names}
        # The first image's kernels by name. One compile answers for them all.
        self._resident = {name: symbol for symbol, name in plain.items() if self._plain[name] == 1}
        self._resident |= self._listed

    def find(self, name: str) -> Function | Instances:
        if self._plain[name] > 1:
            raise _overloaded(name)
        is_known = name in self._resident or name in self._functions or name in self._compiler.asked
        try:
            return self._function(name) if is_known else self._find_template(name)
        except Rejected as error:
            raise CompileError(str(error)) from None

    def _find_template(self, name: str) -> Function | Instances:
        head, arguments = split_template(name)
        given = arguments or []
        headers = [patterns.HEADER, *self._compiler.headers_for([name])]
        try:
            found = patterns.find_patterns(
                head, given, lambda text: self._compiler.compile([], text, headers).code
            )
        except Rejected:
            found = []
        if found and ("auto" in given or inference.open_positions(found[-1]) or found[0].length > len(given)):
            return Template(
                head, given, found, self._source.text, self._function, self._symbol_of
            ).instances()
        # A template that runs on its defaults alone still needs its brackets.
        return self._function(f"{name}<>" if found and arguments is None else name)

    def _symbol_of(self, name: str) -> str:
        with self._lock:
            return self._reflect(name)[0].symbols[name]

    def _function(self, name: str) -> Function:
        with self._lock:
            if name not in self._functions:
                probe, answers = self._reflect(name)
                symbol = probe.symbols[name]
                if symbol not in self._target.kernel_symbols(probe):
                    raise self._unknown(name)
                signature = reflection.to_signature(name, answers)
                # An anonymous namespace is mangled differently from one compile to the next.
                if name in self._resident and (name in self._listed or source_name(symbol) == name):
                    symbol = self._resident[name]
                if symbol not in self._images:
                    self._add_image(probe, [name], self._compiler.headers_for([name]))
                self._functions[name] = self._images[symbol].function(name, symbol, signature, probe)
            return self._functions[name]

    def _reflect(self, name: str) -> tuple[Compiled, list[reflection.Answer]]:
        if name not in self._answers and name in self._resident:
            # Another kernel may be at fault, and that is no reason to refuse this one.
            with contextlib.suppress(Rejected):
                self._ask([each for each in self._resident if each not in self._answers])
        if name not in self._answers:
            try:
                self._ask([name])
            except Rejected:
                raise self._explain(name) from None
        return self._answers[name]

    def _ask(self, names: Sequence[str]) -> None:
        self._note_answers(self._compiler.compile(names, kernel_questions(names)), names)

    def _note_answers(self, probe: Compiled, names: Sequence[str]) -> None:
        answers = reflection.read_answers(probe.code)
        self._answers |= {name: (probe, answers[number]) for number, name in enumerate(names)}

    def _explain(self, name: str) -> CompileError:
        """Why our question about `name` failed, found by compiling without it."""
        try:
            compiled = self._compiler.compile([name])
        except Rejected as error:
            if error.in_source:
                return error
            return _overloaded(name) if name in self._plain else self._unknown(name)
        if compiled.symbols[name] not in self._target.kernel_symbols(compiled):
            return self._unknown(name)
        return CompileError(f"{name}() has a parameter of a type that cannot be filled from Python.")

    def _unknown(self, name: str) -> CompileError:
        known = ", ".join(sorted({*self._plain, *self._resident})) or "none"
        return CompileError(
            f"{self._source.name} has no kernel {name!r}. Its plain kernels are: {known}.\n"
            "If it is a template, check the number and the kinds of its arguments, or give them all."
        )

    def _add_image(self, compiled: Compiled, names: Sequence[str], headers: Sequence[str]) -> None:
        image = self._target.load(compiled, names, headers)
        self.variables.add_image(image, compiled, ", ".join(names))
        fresh = [message for message in compiled.log.split("\n\n") if message and message not in self._warned]
        if self._images:  # A later image leaves the first one's static kernels unused, and that is no fault.
            fresh = [message for message in fresh if not re.search(_UNUSED_FUNCTION, message)]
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
