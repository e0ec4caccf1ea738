"""Finds the code behind a kernel's name: in the module's first image, in another, or as a template."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cuda_mdspan._catalog import advice
from cuda_mdspan._catalog.compiler import Compiler, Probe, address_of
from cuda_mdspan._catalog.description import Contract, ModuleDescription
from cuda_mdspan._catalog.keywords import template_integers
from cuda_mdspan._catalog.shapes import apply_shapes
from cuda_mdspan._catalog.shipped import offer_only
from cuda_mdspan._catalog.template import Template
from cuda_mdspan._catalog.variables import Variables
from cuda_mdspan._catalog.variants import Facts, General, Variants, level_of
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected, messages
from cuda_mdspan._compile.headers import headers_for
from cuda_mdspan._compile.includes import Stamps, own_headers
from cuda_mdspan._compile.results import Results
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.errors import CompileError, CompileWarning
from cuda_mdspan._model.facts import Fact
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Form
from cuda_mdspan._reflect import declarations, patterns, reflection
from cuda_mdspan._reflect.mangling import parameter_types, source_name
from cuda_mdspan._reflect.types import split_template
from cuda_mdspan._targets import Image

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


@dataclass
class _Entry:
    """What is known of one name."""

    #: The first image's kernels of this name. More than one are overloads.
    symbols: list[str] = field(default_factory=list)
    probe: Probe | None = None
    functions: dict[Contract, Function] = field(default_factory=dict)
    variants: Variants | None = None


class Catalog:
    """Holds a module's code. `lock` is held around `find`, and taken when a launch needs an instantiation."""

    def __init__(self, description: ModuleDescription, results: Results | None = None) -> None:
        self._compiler = Compiler(description, results)
        self._target, self.lock = self._compiler.target, self._compiler.lock
        first, names = self._compiler.first, description.settings.names
        #: The files that the source included.
        self.stamps: Stamps = first.stamps
        self.description = description._replace(headers=own_headers(first.stamps), code_digest=first.identity)
        self._warned: set[str] = set()
        # What a bundle must be able to answer: the names that `find` has found, and those that were probed.
        self._found, self._probed = set[str](), set[str]()
        self._images: dict[str, Image] = {}  # by kernel symbol
        self.variables = Variables(self._compiler)
        self._add_image(first, headers_for(names), "")
        self._entries: dict[str, _Entry] = {}
        for symbol in self._images:
            if name := source_name(symbol):
                self._entries.setdefault(name, _Entry()).symbols.append(symbol)
        self._entries |= {name: _Entry([first.symbols[address_of(name)]]) for name in names}
        self._note(self._compiler.probes)

    def kernels(self) -> list[str]:
        """List the kernels' names. Templates are guessed from the text, and confirmed by the compiler."""

        def are_declared(names: Sequence[str]) -> bool:
            uses = (f"namespace cuda_mdspan_{at} {{ using ::{name}; }}\n" for at, name in enumerate(names))
            try:
                return bool(not names or self._compiler.compile([], "".join(uses)))
            except CompileError:
                return False

        def confirm(names: list[str]) -> list[str]:
            return names if are_declared(names) else [name for name in names if are_declared([name])]

        guesses = declarations.guess_templates(self._compiler.own_text())
        templates = self._compiler.keep("templates", lambda: sorted(confirm(guesses)))
        return sorted({*templates, *(name for name, entry in self._entries.items() if entry.symbols)})

    def find(self, name: str, contract: Contract) -> Function | Instances:
        entry = self._entries.get(name, _Entry())
        if entry.symbols[1:]:
            raise advice.overloaded(name)
        is_known = entry.symbols or entry.functions or address_of(name) in self._compiler.probes
        try:
            code = self._function(name, contract) if is_known else self._find_template(name, contract)
        except Rejected as error:
            raise CompileError(str(error)) from None
        self._found.add(name)
        return code

    def _shipped_variants(self, name: str) -> list[tuple[bool, Facts]]:
        listed: list[tuple[bool, list[Fact]]] = self._compiler.keep(("variants", name), list)
        return [(knows_shapes, frozenset(facts)) for knows_shapes, facts in listed]

    def _find_template(self, name: str, contract: Contract) -> Function | Instances:
        head, arguments = split_template(name)
        given, found = arguments or [], self._patterns(name)
        is_open = found and any(map(patterns.holes_in, found[-1].parameters))
        if found and ("auto" in given or is_open or found[0].length > len(given)):
            build = functools.partial(self._function, contract=contract)
            template = Template(head, given, found, contract.shapes, self._compiler, build, self._symbol_of)
            return template.instances()
        # A template that runs on its defaults alone still needs its brackets.
        return self._function(f"{name}<>" if found and arguments is None else name, contract)

    def _patterns(self, name: str) -> list[patterns.Pattern]:
        head, given = split_template(name)
        compile, headers = self._compiler.compile, [patterns.HEADER, *self._compiler.headers_for([name])]
        find = functools.partial(
            patterns.find_patterns, head, given or [], lambda text: compile([], text, headers).code
        )
        try:
            return self._compiler.keep(("patterns", head, given), find)
        except Rejected:
            return []

    def _symbol_of(self, name: str) -> str:
        with no_fork(), self.lock:
            return self._probe(name).symbol

    def _function(self, name: str, contract: Contract) -> Function:
        with no_fork(), self.lock:
            compiled, number, address, symbol, answers = self._probe(name)
            entry = self._entries[name]
            if contract not in entry.functions:
                if symbol not in self._images and symbol not in self._target.kernel_symbols(compiled):
                    raise self._unknown(name)
                bare, info = (
                    reflection.to_signature(name, answers),
                    self._compiler.debug_info(compiled.symbols),
                )
                complete = functools.partial(info.complete, address, bare, needs_names=bool(contract.shapes))
                signature = self._compiler.keep(("signature", name), complete)
                if contract.shapes:
                    signature = apply_shapes(name, signature, contract.shapes)
                # An anonymous namespace is mangled differently from one compile to the next.
                if entry.symbols and source_name(symbol) == source_name(entry.symbols[0]):
                    symbol = entry.symbols[0]
                if symbol not in self._images:
                    self._add_image(compiled, self._compiler.headers_for([name]), name)
                function = self._images[symbol].function(name, symbol, signature, compiled, number)
                settings = self.description.settings
                function.plan.template_integers = functools.partial(
                    template_integers, self._compiler, name, symbol
                )
                function.plan.may_overlap = contract.may_overlap
                self.variables.share_with(function, settings.tracks_writes)
                if any(each.form is Form.MDSPAN for each in signature.walk()):
                    general = General(name, address, symbol, signature, self._images[symbol], settings)
                    entry.variants = entry.variants or Variants(general, self._compiler, self.variables)
                    function.level, function.find_variant = level_of(settings), entry.variants.find
                    if self.description.bundle and settings.specialize is None:
                        offer_only(self._shipped_variants(name), function)
                entry.functions.setdefault(contract, function)
            return entry.functions[contract]

    def _probe(self, name: str) -> Probe:
        self._probed.add(name)
        entry = self._entries.get(name, _Entry())
        if entry.symbols and not entry.probe:
            waiting = [each for each, e in self._entries.items() if len(e.symbols) == 1 and not e.probe]
            with contextlib.suppress(Rejected):
                self._note(self._compiler.ask_kernels([*map(address_of, waiting)]))
        if not entry.probe:
            entry.probe = self._ask(name, entry.symbols)
            self._entries.setdefault(name, entry)
        return entry.probe

    def _note(self, probes: dict[str, Probe]) -> None:
        for address, probe in probes.items():
            self._entries.setdefault(address.removeprefix(address_of("")), _Entry()).probe = probe

    def _ask(self, name: str, symbols: Sequence[str]) -> Probe:
        """Probe one kernel, which may share its name with functions that are none, such as `norm`."""
        address = address_of(name)
        try:
            return self._compiler.ask_kernels([address])[address]
        except Rejected as error:
            rejection = error
        for pointer in () if rejection.in_source else self._pointer_types(name, symbols):
            with contextlib.suppress(Rejected):
                (probe,) = self._compiler.ask_kernels([f"static_cast<{pointer}>({address})"]).values()
                return probe
        raise self._explain(name, rejection)

    def _pointer_types(self, name: str, symbols: Sequence[str]) -> Iterator[str]:
        yield f"decltype({reflection.NAMESPACE}::returning_void({address_of(name)}))"
        # Nothing is deduced from overloads that include a template. It must not be a kernel too.
        if symbols and source_name(symbols[0]) and not self._patterns(name):
            yield f"void (*)({', '.join(each.spell() for each in parameter_types(symbols[0]))})"

    def _explain(self, name: str, rejection: Rejected) -> CompileError:
        """Find out why our question about `name` failed, by compiling without it."""
        try:
            compiled = self._compiler.compile([address_of(name)])
        except Rejected as error:
            if error.in_source:
                return error
            return advice.overloaded(name) if name in self._entries else self._unknown(name, rejection)
        if compiled.symbols[address_of(name)] not in self._target.kernel_symbols(compiled):
            return self._unknown(name)
        return CompileError(f"{name}() has a parameter of a type that cannot be filled from Python.")

    def _unknown(self, name: str, rejection: Rejected | None = None) -> CompileError:
        known = [each for each, entry in self._entries.items() if entry.symbols]
        return advice.unknown(name, self.description.source, known, rejection)

    def _add_image(self, compiled: Compiled, headers: Sequence[str], name: str) -> None:
        image = self._target.load(compiled, headers, self.variables.are_const)
        images = dict.fromkeys(self._target.kernel_symbols(compiled), image)
        said = messages(compiled.log, is_first=not self._images)
        fresh = [message for message in said if message not in self._warned]
        self.variables.add_image(image, compiled, name)
        self._images = images | self._images
        self._warned.update(fresh)
        if fresh:
            warnings.warn("\n\n".join(fresh), CompileWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
