"""All the compiles of one module: the first, and the later ones that must agree with it."""

import contextlib
import json
import re
from collections.abc import Sequence

from cuda_mdspan._compile import cache
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.headers import headers_for, include_lines
from cuda_mdspan._compile.includes import are_current, require_unchanged
from cuda_mdspan._compile.source import Source
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect import reflection
from cuda_mdspan._reflect.guesses import guess_kernels
from cuda_mdspan._targets import Target

# Our questions follow the source, so these words in them must not be the user's macros.
_UNDEFINE = "".join(f"#undef {word}\n" for word in ("detail", "reflect", "tag", "type"))
# A failure that may be the machine's, and not the code's, is not remembered.
_MAY_PASS = r"(?i)fatal|catastrophic|internal (compiler )?error|killed|out of memory|no space"


def kernel_questions(names: Sequence[str]) -> str:
    return reflection.ask_kernels(f"decltype(&{name})" for name in names)


class Compiler:
    """`first` holds the plain kernels and `names`, and the answers about the kernels in `asked`."""

    def __init__(self, target: Target, source: Source, names: Sequence[str]) -> None:
        self.target, self._source = target, source
        self.first, self.asked = self._compile_first(names)
        self._rejections: dict[bytes, str] = {}

    def _compile_first(self, names: Sequence[str]) -> tuple[Compiled, list[str]]:
        headers = headers_for(names)
        asked = list(dict.fromkeys([*names, *guess_kernels(self._source.text)]))
        bad_guess = json.dumps(["bad guess", asked, self._source.text]).encode()
        is_worth_trying = asked and cache.recall(bad_guess) is None
        if is_worth_trying:
            with contextlib.suppress(Rejected):
                return self.target.compile(asked, _UNDEFINE + kernel_questions(asked), headers), asked
        try:
            compiled = self.target.compile(names, "", headers)
        except Rejected as error:
            raise self._explain(error, names) from None
        if is_worth_trying:
            cache.remember(bad_guess, "")
        return compiled, []

    def _explain(self, error: Rejected, names: Sequence[str]) -> CompileError:
        if error.in_source or not names:
            return CompileError(str(error))
        try:
            self.target.compile()
        except Rejected as plain:
            return CompileError(str(plain))
        return CompileError(
            f"Not all of the name_expressions {list(names)} name a kernel in {self._source.name}. "
            "A template needs all its arguments there."
        )

    def headers_for(self, names: Sequence[str]) -> list[str]:
        """What `names` need before the source. Its own includes may follow macros that configure them."""
        included = [path for path, stamp in (self.first.stamps or {}).items() if stamp]
        return [each for each in headers_for(names) if not any(at.endswith(f"/{each}") for at in included)]

    def compile(self, names: Sequence[str], questions: str = "", headers: Sequence[str] = ()) -> Compiled:
        """As `Target.compile`. Some rejections lead on to a kernel, so those are cached as well."""
        headers = headers or self.headers_for(names)
        # The source may name a header under a condition that is false. To include one again does nothing.
        late = [header for header in headers_for([*names, questions]) if header not in headers]
        questions = include_lines(late, {}) + questions
        key = self.first.identity + json.dumps([names, questions, headers]).encode()
        require_unchanged(self.first.stamps)
        if note := self._rejections.get(key) or (self.first.identity and cache.recall(key)):
            raise Rejected(*json.loads(note))
        try:
            compiled = self.target.compile(names, questions and _UNDEFINE + questions, headers)
        except Rejected as error:
            require_unchanged(self.first.stamps)
            is_explained = not error.in_source or re.search(r"\berror\b", str(error))
            if is_explained and not re.search(_MAY_PASS, str(error)):
                self._rejections[key] = json.dumps([str(error), error.in_source])
                if self.first.identity and are_current(self.first.stamps or {}):
                    cache.remember(key, self._rejections[key])
            raise
        require_unchanged(self.first.stamps, compiled.stamps)
        return compiled
