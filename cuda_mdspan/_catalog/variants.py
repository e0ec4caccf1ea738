"""Which variants of a kernel exist, which of them a class of calls gets, and how one is compiled."""

import functools
import logging
from collections.abc import Iterable
from typing import NamedTuple

from cuda_mdspan._catalog.compiler import Compiler, address_of
from cuda_mdspan._catalog.description import Settings
from cuda_mdspan._catalog.variables import Variables
from cuda_mdspan._catalog.variant_code import variant_name, write_variant
from cuda_mdspan._compile.headers import VARIANT_HEADERS
from cuda_mdspan._launch.native import Function
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.facts import Fact, Level
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._reflect.outline import Outline
from cuda_mdspan._targets import Image

logger = logging.getLogger("cuda_mdspan")

#: For each instantiation and level. The last few know only what no class of calls has contradicted.
MOST_VARIANTS, _MOST_EXACT = 8, 6
_LEVELS = {None: Level.DEFAULT, "layout": Level.LAYOUT, "shapes": Level.SHAPES, False: Level.GENERAL}

Facts = frozenset[Fact]


def level_of(settings: Settings) -> Level:
    is_checked = settings.checks_bounds or settings.sanitize or settings.options.get("debug")
    return Level.GENERAL if is_checked else _LEVELS[settings.specialize]


class General(NamedTuple):
    """The code that a variant stands in for. `address` spells it in C++."""

    name: str
    address: str
    symbol: str
    signature: Signature
    image: Image
    settings: Settings


class Variants:
    """Holds those of one instantiation. They have the same parameters, so they serve any contract."""

    def __init__(self, general: General, compiler: Compiler, variables: Variables) -> None:
        self._general, self._compiler, self._variables = general, compiler, variables
        self._by_level: dict[bool, dict[Facts, Function]] = {False: {}, True: {}}
        self._built: dict[Facts, Function] = {}
        self._has_failed = False

    def find(self, knows_shapes: bool, given: Iterable[Fact], *, is_trial: bool = False) -> Function | None:
        """Return a variant that assumes only what a call's facts say, or None for the general code.

        A trial's is not counted, so that a program gets the same code whether it tunes or finds its choice.
        """
        made, facts = {} if is_trial else self._by_level[knows_shapes], frozenset(given)
        with no_fork(), self._compiler.lock:
            if (wanted := _choose_new(made, facts)) and not self._has_failed:
                try:
                    made[wanted] = self._built[wanted] = self._built.get(wanted) or self._build(wanted)
                except CompileError as error:
                    self._has_failed = True
                    logger.info("%s gets no more variants: %s", self._general.name, error)
            fitting = [known for known in made if known <= facts]
        return made[max(fitting, key=len)] if fitting else None

    def made(self) -> list[tuple[bool, Facts]]:
        """List what `find` needs to make each variant again. Those of trials are left out."""
        return [(knows_shapes, facts) for knows_shapes, made in self._by_level.items() for facts in made]

    @functools.cached_property
    def _outline(self) -> Outline | None:
        return self._general.image.outline(self._general.symbol)

    def _build(self, facts: Facts, *, may_narrow: bool = True) -> Function:
        name, address, _, signature, _, settings = self._general
        if written := self._variables.find_written():
            raise CompileError(f"Kernels may write the variable {written}.")
        if (outline := self._outline) is None:
            raise CompileError("It has an unknown attribute, a function pointer or very large variables.")
        code = write_variant(name, address, len(signature), outline, facts)
        strides = (each for fact in facts if fact.kind == "narrow" for each in fact.values[3::2])
        narrows = may_narrow and any(strides)  # Only a view of several axes gains.
        headers = [*self._compiler.headers_for([name]), *VARIANT_HEADERS[: 1 + narrows]]
        compiled = self._compiler.compile([own := address_of(variant_name(name))], code, headers)
        image = self._compiler.target.load(compiled, headers, self._variables.are_const)
        if (found := image.outline(compiled.symbols[own])) is None or not outline.admits(found):
            raise CompileError("A variant would keep its parameters on the stack.")
        if found.tests_offsets and narrows:  # That costs more than 32 bits gain.
            return self._build(facts, may_narrow=False)
        function = image.function(name, compiled.symbols[own], signature, compiled, 0)
        function.least_elements, function.least_bytes, function.thread_bytes = found.shares
        self._variables.share_with(function, settings.tracks_writes)
        self._variables.add_variant(image, compiled)
        return function


def _choose_new(made: dict[Facts, Function], facts: Facts) -> Facts | None:
    """Return the facts of the variant that a call should add, if there is one."""
    if len(made) < _MOST_EXACT:
        return None if facts in made else facts
    if len(made) < MOST_VARIANTS and not any(known <= facts for known in made):
        return facts.intersection(*made)
    return None
