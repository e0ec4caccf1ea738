"""All the compiles of one module: the first, and the later ones that must agree with it."""

import contextlib
import functools
import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cuda_mdspan._catalog import advice
from cuda_mdspan._catalog.debug_info import DebugInfo
from cuda_mdspan._catalog.description import ModuleDescription
from cuda_mdspan._catalog.shipped import open_code, special_arch
from cuda_mdspan._compile import cache
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.headers import headers_for, known_among
from cuda_mdspan._compile.includes import are_current, own_text, require_unchanged
from cuda_mdspan._compile.inputs import Inputs
from cuda_mdspan._compile.macros import include_lines
from cuda_mdspan._compile.results import Results
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect import reflection
from cuda_mdspan._reflect.declarations import guess_kernels
from cuda_mdspan._targets import Target, make_target
from cuda_mdspan._targets.bundled import BundledTarget

# Our questions follow the source, so these words in them must not be the user's macros.
_UNDEFINE = "".join(f"#undef {word}\n" for word in ("detail", "reflect", "tag", "type"))
# A failure that may be the machine's, and not the code's, is not remembered.
_MAY_PASS = r"(?i)fatal|catastrophic|internal (compiler )?error|killed|out of memory|no space"


class Probe(NamedTuple):
    """What a compile said of one kernel, which had that `number` among those that it was asked about."""

    compiled: Compiled
    number: int
    address: str
    symbol: str
    answers: list[reflection.Answer]


def address_of(name: str) -> str:
    """Spell a kernel's address. The `::` keeps out what a using-directive brought in, such as `transform`."""
    return f"&::{name}"


class Compiler:
    """Compiles one module. `first` holds the plain kernels, and `probes` what that compile said of some."""

    def __init__(self, description: ModuleDescription, results: Results | None = None) -> None:
        settings = description.settings
        #: The module's one lock, which is held around every later compile.
        self.lock = threading.RLock()
        self.inputs = Inputs(description.source, description.link, settings.options)
        if description.bundle:
            self.inputs, stamps = description.bundle.unpack()
            results = open_code(description.bundle, settings, stamps)
        self._source, link, options = self.inputs
        if results:
            self.target: Target = BundledTarget(self.inputs, settings.checks_bounds, results)
        else:
            if description.bundle and settings.target == "cuda":
                options = options | special_arch(description.bundle)
            self.target = make_target(
                settings.target, self._source, options, settings.checks_bounds, settings.sanitize, link
            )
        #: Computes a value, which a bundle holds in place of the compiles that it takes. See `Results.keep`.
        self.keep = (results or Results()).keep
        # The cache's notes spare requests, and a bundle must see the same ones on every machine.
        self._takes_notes = not results
        self.first, self.probes = self._compile_first(settings.names)
        paths = [path for path, stamp in self.first.stamps.items() if stamp]
        self._included = self.keep("included", lambda: known_among(paths))
        self._rejections: dict[bytes, str] = {}
        self._debug_info: dict[tuple[str, ...], DebugInfo] = {}

    def _compile_first(self, names: Sequence[str]) -> tuple[Compiled, dict[str, Probe]]:
        headers, listed = headers_for(names), [*dict.fromkeys(map(address_of, names))]
        wanted = [*dict.fromkeys([*listed, *map(address_of, guess_kernels(self._source.text))])]
        key = json.dumps(["good guesses", wanted, self._source.text]).encode()
        guesses = json.loads((self._takes_notes and cache.recall(key)) or json.dumps(wanted))

        def ask(addresses: Sequence[str]) -> Compiled:
            return self.target.compile(addresses, _UNDEFINE + _kernel_questions(addresses), headers)

        compiled, asked = None, list[str]()
        with contextlib.suppress(Rejected):
            compiled, asked = _leave_out_faulty(guesses, ask) if guesses else (None, [])
        if not compiled or not set(listed) <= set(asked):
            try:
                compiled, asked = self.target.compile(listed, "", headers), []
            except Rejected as error:
                raise self._explain(error, names) from None
        if asked != guesses and self._takes_notes:
            cache.remember(key, json.dumps(asked))
        return compiled, _read_probes(compiled, asked)

    def _explain(self, error: Rejected, names: Sequence[str]) -> CompileError:
        if error.in_source or not names:
            return CompileError(str(error))
        try:
            self.target.compile()
        except Rejected as plain:
            return CompileError(str(plain))
        return CompileError(
            f"Not all of the name_expressions {list(names)} name a kernel in {self._source.name}. "
            f"A template needs all its arguments there.{advice.misspellings(names)}"
        )

    def headers_for(self, names: Sequence[str]) -> list[str]:
        """List the headers that `names` need, less those that the source includes and so may configure."""
        return [each for each in headers_for(names) if each not in self._included]

    def ask_kernels(self, addresses: Sequence[str]) -> dict[str, Probe]:
        """Probe kernels, and leave out those that do not compile. Raises Rejected if that leaves none."""
        return _read_probes(
            *_leave_out_faulty(addresses, lambda some: self.compile(some, _kernel_questions(some)))
        )

    def ask_variables(self, names: Sequence[str]) -> dict[str, list[reflection.Answer] | None]:
        """Ask for the types of variables. One that cannot be named gets None."""
        ask = functools.cache(lambda: self._ask_variables(names))

        def find(name: str) -> list[reflection.Answer] | None:
            return self.keep(("variable", name), lambda: ask().get(name))

        return {name: find(name) for name in names}

    def _ask_variables(
        self, names: Sequence[str], managed: bool = False
    ) -> dict[str, list[reflection.Answer]]:
        def ask(some: Sequence[str]) -> Compiled:
            return self.compile(
                [], reflection.ask_types(reflection.spell_variable(each, managed=managed) for each in some)
            )

        found = {}
        with contextlib.suppress(Rejected):
            compiled, asked = _leave_out_faulty(names, ask)
            found = {asked[at]: answers for at, answers in reflection.read_answers(compiled.code).items()}
        rest = [name for name in names if name not in found]
        return found | self._ask_variables(rest, managed=True) if rest and not managed else found

    def debug_info(self, addresses: Iterable[str]) -> DebugInfo:
        key = tuple(addresses)
        return self._debug_info.setdefault(key, DebugInfo(self.compile, key, self.lock))

    def own_text(self) -> str:
        return own_text(self._source.text, self.first.stamps)

    def compile(
        self, names: Sequence[str], questions: str = "", headers: Sequence[str] = (), **changes: object
    ) -> Compiled:
        """Compile as `Target.compile` does. Rejections are cached too, since some lead on to a kernel."""
        headers = headers or self.headers_for(names)
        # The source may name a header under a condition that is false. To include one again does nothing.
        late = [header for header in headers_for([*names, questions]) if header not in headers]
        questions = include_lines(late, {}) + questions
        key = self.first.identity + json.dumps([names, questions, headers, changes]).encode()
        require_unchanged(self.first.stamps)
        takes_notes = self._takes_notes and bool(self.first.identity)
        with cache.first_to(key) if takes_notes else contextlib.nullcontext():
            if note := self._rejections.get(key) or (takes_notes and cache.recall(key)):
                raise Rejected(*json.loads(note))
            try:
                compiled = self.target.compile(names, questions and _UNDEFINE + questions, headers, **changes)
            except Rejected as error:
                require_unchanged(self.first.stamps)
                is_explained = not error.in_source or re.search(r"\berror\b", str(error))
                if is_explained and not re.search(_MAY_PASS, str(error)):
                    self._rejections[key] = json.dumps([str(error), error.in_source, error.faults])
                    if takes_notes and are_current(self.first.stamps):
                        cache.remember(key, self._rejections[key])
                raise
        require_unchanged(self.first.stamps, compiled.stamps)
        return compiled


def _kernel_questions(addresses: Sequence[str]) -> str:
    return reflection.ask_kernels(f"decltype({address})" for address in addresses)


def _leave_out_faulty(
    subjects: Sequence[str], ask: Callable[[Sequence[str]], Compiled]
) -> tuple[Compiled, list[str]]:
    """Ask about all `subjects` in one compile, and again without those at fault. Also return who is left."""
    while True:
        try:
            return ask(subjects), list(subjects)
        except Rejected as error:
            faulty = {number for number, _ in error.faults}
            rest = [each for number, each in enumerate(subjects) if number not in faulty]
            if error.in_source or len(rest) in (0, len(subjects)):
                raise
            subjects = rest


def _read_probes(compiled: Compiled, addresses: Sequence[str]) -> dict[str, Probe]:
    answers = reflection.read_answers(compiled.code)
    return {
        each: Probe(compiled, at, each, compiled.symbols[each], answers[at])
        for at, each in enumerate(addresses)
    }
