"""Decides which candidate runs a call that the native path could not place."""

import functools
import logging
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cuda_mdspan._catalog.description import KernelDescription
from cuda_mdspan._frameworks.torch import entries, registry
from cuda_mdspan._frameworks.tracing import map_leaves, trace_example
from cuda_mdspan._launch.native import GraphBase, Launcher, Trace, Trial, TunerBase, held_by
from cuda_mdspan._model.errors import ArgumentError, CompileError, Error, LaunchError
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.refusals import Refusal, Traced
from cuda_mdspan._model.trees import open_container
from cuda_mdspan._targets import Bench
from cuda_mdspan._tuning import choices
from cuda_mdspan._tuning.agreement import Tolerance
from cuda_mdspan._tuning.choices import Choice
from cuda_mdspan._tuning.safety import Untunable, require_safe
from cuda_mdspan._tuning.trials import Trials

logger = logging.getLogger("cuda_mdspan")


class _Checks:
    """Checks one call against each candidate, once, and only when asked: a template's check compiles."""

    def __init__(self, candidates: tuple[Launcher, ...], check: Callable[[Launcher], Trial]) -> None:
        self._candidates, self._check = candidates, check
        self._passed: dict[int, Trial] = {}
        self.refused: dict[int, Error] = {}

    def passing(self, order: Iterable[int] | None = None) -> Iterator[tuple[int, Trial]]:
        for number in range(len(self._candidates)) if order is None else order:
            if number not in self._passed and number not in self.refused:
                try:
                    self._passed[number] = self._check(self._candidates[number])
                except Traced:
                    raise
                except Error as error:
                    self.refused[number] = error.with_traceback(None)  # Its frames would keep the arrays.
            if number not in self.refused:
                yield number, self._passed[number]

    def first(self, order: Iterable[int] | None = None) -> tuple[int, Trial]:
        if found := next(self.passing(order), None):
            return found
        errors = dict(sorted(self.refused.items()))
        if len(set(map(str, errors.values()))) == 1:
            raise errors[0]
        kinds = (
            kind
            for kind in (ArgumentError, CompileError)
            if all(isinstance(e, kind) for e in errors.values())
        )
        lines = [f"{choices.label(self._candidates, number)}: {error}" for number, error in errors.items()]
        reasons = "\n".join(textwrap.indent(line, "    ")[2:] for line in lines)
        raise next(kinds, LaunchError)(f"autotune(): no candidate can run this call.\n{reasons}")


class Tuner(TunerBase):
    def __init__(
        self, candidates: tuple[Launcher, ...], tolerance: Tolerance, remake: Callable[..., Launcher]
    ) -> None:
        super().__init__(candidates)
        self._tolerance, self._remake = tolerance, remake
        self._choices: dict[tuple[str, str], Choice] = {}
        self._by_kernels: dict[tuple[object, ...], Tuner] = {}  # Those for template arguments of a call.
        self._lock = threading.RLock()
        entries.register(self)

    def choices(self) -> list[Choice]:
        others = list(self._by_kernels.values())
        return [*self._choices.values(), *(choice for each in others for choice in each.choices())]

    def _template_keywords(self) -> list[str]:
        first, *others = (each._parts[0]._template_keywords() for each in self.candidates)
        return [name for name in first if all(name in each for each in others)]

    def _with_template_arguments(self, keywords: dict[str, object]) -> "Tuner":
        parts = [each._parts for each in self.candidates]
        kernels = tuple(kernel._with_template_arguments(keywords) for kernel, _, _ in parts)
        if kernels not in self._by_kernels:
            candidates = (kernel._launcher(*rest[1:]) for kernel, rest in zip(kernels, parts, strict=True))
            self._by_kernels.setdefault(kernels, Tuner(tuple(candidates), self._tolerance, self._remake))
        return self._by_kernels[kernels]

    def launch_slowly(self, args: tuple[object, ...], failure: LaunchError | None) -> Any:
        try:
            launcher = self._choose_eagerly(args, failure)
        except Traced as traced:
            framework = traced.framework
        else:
            return launcher(*args)
        if framework == "torch":  # It comes back to `choose_traced`.
            return entries.take_over(self._launcher((), None), args)
        from cuda_mdspan._frameworks.jax import recording

        return self.choose_traced(lambda launcher: recording.check(launcher, args))(*args)

    def choose_traced(self, trace: Callable[[Launcher], Trace]) -> Launcher:
        """Return the known choice for a traced call, or else the first candidate that can run."""
        return self._choose(_Checks(self.candidates, lambda launcher: Trial.of_trace(trace(launcher))), None)

    def _specialize_launch(self, launcher: Launcher, args: tuple[object, ...]) -> Any:
        return self.choose_traced(lambda each: trace_example(each, args)).specialize(*args)

    def _choose_eagerly(self, args: tuple[object, ...], failure: LaunchError | None) -> Launcher:
        """Choose for a call, or raise the native path's `failure` if the kept candidate may have started."""
        is_recording = isinstance(self.candidates[0]._parts[2], GraphBase)
        values = map_leaves(args, _held, lambda each: open_container(_held(each))) if is_recording else args
        checks = _Checks(self.candidates, lambda launcher: Trial.of_launch(launcher, values))
        if failure is not None and ((kept := self.kept_for(args)) is None or any(checks.passing([kept]))):
            raise failure
        return self._choose(checks, None if is_recording else args)

    def _choose(self, checks: _Checks, args: tuple[object, ...] | None) -> Launcher:
        """Find or make the choice. With `args`, the native path then takes such calls by itself."""
        number, trial = checks.first()
        bench: Bench = trial.function.bench(trial.device, trial.stream)
        key = trial.kind, bench.name
        choice = self._choices.get(key) or choices.load(self._recipe, *key, self.candidates)
        if choice is None and trial.may_run:
            with no_fork(), self._lock:
                choice = self._choices.get(key) or self._tune(checks, bench, trial.kind)
        if choice is not None:
            self._choices[key] = choice
            number, trial = checks.first(choices.ranking(choice))
            if args is not None and number == choice.best:
                self.keep(args, number, trial.function)
        return self.candidates[number]

    def _tune(self, checks: _Checks, bench: Bench, kind: str) -> Choice | None:
        passing, seconds, untimed = dict(checks.passing()), dict[int, float](), None
        try:
            for number, trial in passing.items():
                require_safe(self.candidates[number]._parts[0], trial)
            with bench:
                trials = Trials(bench, passing, functools.partial(choices.label, self.candidates))
                trials.compare(self._tolerance)
                seconds = trials.time()
            checks.refused |= trials.refused
        except Refusal:  # of a fill, which the launch will put in words
            return None
        except Untunable as error:
            untimed = str(error)
        except MemoryError:
            untimed = "there is no memory for copies of the arrays"
        best, _ = checks.first(sorted(seconds, key=seconds.__getitem__) or None)
        numbers = range(len(self.candidates))
        reasons = [str(checks.refused[each]) if each in checks.refused else untimed for each in numbers]
        choice = Choice(
            kind, bench.name, self.candidates, best, tuple(map(seconds.get, numbers)), tuple(reasons)
        )
        logger.info("tuned %s", choice)
        if untimed and len(passing) > 1:
            used = choices.label(self.candidates, best)
            warnings.warn(
                f"autotune() runs {used} without trying any: {untimed}.", RuntimeWarning, stacklevel=5
            )
        elif not untimed and self._recipe:
            choices.store(self._recipe, choice)
        self._choices[kind, bench.name] = choice  # A thread that waits for the lock must find it.
        return choice

    @functools.cached_property
    def _recipe(self) -> str | None:
        """Spell all that a choice depends on but the arguments and the device. None if code is unknown."""
        parts = []
        for kernel, configuration, _ in (each._parts for each in self.candidates):
            description: KernelDescription = kernel._origin()
            if isinstance(description.module, str) or not description.module.code_digest:
                return None
            code = description.module.code_digest, description.module.settings.specialize
            parts.append((code, description.recipe, kernel.name, configuration))
        return ascii((parts, tuple(self._tolerance)))

    def _reduce_launcher(self, configuration: object, stream: object) -> tuple[Any, ...]:
        """Pickle the candidates without the choices, since the copy may meet another GPU."""
        return functools.partial(self._remake, **self._tolerance._asdict()), (self.candidates,)

    def _make_key(self) -> str:
        return registry.key_of(self)

    def _origin(self) -> KernelDescription:
        """Describe the tuner for its key, which need serve only this process: a graph holds a candidate."""
        return KernelDescription(f"tuner {id(self)}")

    def _module(self) -> None:
        return None


def _held(value: object) -> object:
    """Return what an input of a Graph holds now. Any other value stays as it is."""
    while (inner := held_by(value)) is not value:
        value = inner
    return value
