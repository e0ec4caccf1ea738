"""What a module and a kernel were made from, as plain data.

Targets, pickles, the tuner's stored choices and the keys of torch and JAX are all made from these.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cuda_mdspan._catalog.shapes import Shapes
from cuda_mdspan._compile.bundle import Bundle
from cuda_mdspan._compile.includes import Header, Stamps, are_current
from cuda_mdspan._compile.linking import Linked, from_state
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._compile.stored import former_texts, library_stamps, without_libraries
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.pickling import VERSION, check_version
from cuda_mdspan._model.settings import switch
from cuda_mdspan._reflect.names import check_name


class Settings(NamedTuple):
    """The keywords of `Module`. Give a new one a default, so that stored pickles and keys stay valid."""

    options: Options
    names: Sequence[str]
    target: str
    check_bounds: bool | None
    track_writes: bool | None
    specialize: str | bool | None = None
    sanitize: bool = False

    @property
    def checks_bounds(self) -> bool:
        return self.target == "cpu" if self.check_bounds is None else bool(self.check_bounds)

    @property
    def tracks_writes(self) -> bool:
        return self.track_writes is None or bool(self.track_writes)


def read_settings(
    options: Options,
    names: Iterable[str],
    target: str | None,
    check_bounds: Any,
    track_writes: Any = None,
    specialize: Any = None,
    sanitize: Any = None,
) -> Settings:
    """Check the names, and let the environment decide what the caller left open."""
    names = [check_name(name, "kernel") for name in ([names] if isinstance(names, str) else names)]
    target = target if target is not None else os.environ.get("CUDA_MDSPAN_TARGET") or "cuda"
    check_bounds = check_bounds if check_bounds is not None else switch("CUDA_MDSPAN_CHECK_BOUNDS")
    sanitize = bool(sanitize if sanitize is not None else switch("CUDA_MDSPAN_SANITIZE"))
    return Settings(options, names, target, check_bounds, track_writes, _read_level(specialize), sanitize)


def _read_level(given: Any) -> Any:
    text = os.environ.get("CUDA_MDSPAN_SPECIALIZE", "")
    if given is None and text not in ("", "layout", "shapes", "0"):
        raise ArgumentError(f"CUDA_MDSPAN_SPECIALIZE must be layout, shapes or 0, not {text!r}.")
    if given is None:
        return False if text == "0" else text or None
    if given is not False and not (isinstance(given, str) and given in ("layout", "shapes")):
        raise ArgumentError(f'specialize must be "layout", "shapes" or False, not {given!r}.')
    return given


class Contract(NamedTuple):
    """The keywords of `get_kernel`: what a kernel's arguments must meet, beyond their C++ types."""

    shapes: Shapes = ()
    may_overlap: bool = False

    def keywords(self) -> dict[str, Any]:
        """Return the keywords for which `get_kernel` gives this contract."""
        return {name: dict(value) if name == "shapes" else value for name, value in _given(self).items()}


class ModuleDescription(NamedTuple):
    """All that a module was made from. Its first compile fills in `headers` and `code_digest`."""

    source: Source
    link: Sequence[Linked]
    settings: Settings
    headers: Sequence[Header] = ()
    #: It also covers this machine's compiler and libraries, and is empty if the cache cannot hold the code.
    code_digest: bytes = b""
    #: Where a loaded module's headers are, to which its paths then refer, and its code.
    bundle: Bundle | None = None

    def recipe(self, libraries: Iterable[str] = ()) -> str:
        """Spell the description alike in every process. Saved programs hold a digest of exactly this text."""
        stamps = sorted([*(stamp for *_, stamp in self.headers), *libraries])
        settings = self.settings._replace(specialize=None)  # It changes no result.
        return repr((self.source.text, _given(settings), stamps, self.link))

    def relocated(self) -> "ModuleDescription":
        """Look for a pickle's headers in the working directory, unless they are still where they were."""
        if are_current({path: stamp for path, _, stamp in without_libraries(self.headers)}):
            return self
        link = [each.from_here() if isinstance(each, Source) else each for each in self.link]
        return self._replace(source=self.source.from_here(), link=link)

    def to_state(self) -> dict[str, Any]:
        """Turn the description into built-in values, for a pickle."""
        return {
            "version": VERSION,
            "source": vars(self.source),
            "settings": _given(self.settings),
            "link": [vars(each) for each in self.link],
            "headers": list(self.headers),
        } | ({"bundle": (self.bundle.data, self.bundle.label)} if self.bundle else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "ModuleDescription":
        check_version(state["version"])
        link = [from_state(each) for each in state.get("link", ())]
        source, bundle = Source(**state["source"]), Bundle(*state["bundle"]) if "bundle" in state else None
        return cls(source, link, Settings(**state["settings"]), state["headers"], bundle=bundle)


class KernelDescription(NamedTuple):
    """All that a kernel was made from, except its name."""

    #: Where there is no module, as for cuda.core's kernels, this is text that tells such kernels apart.
    module: ModuleDescription | str
    contract: Contract = Contract()

    @property
    def recipe(self) -> str:
        """The text from which the kernel's keys are made."""
        if isinstance(self.module, str):
            return self.module
        return self.module.recipe() + str(self.contract.keywords())

    def former_recipes(self, stamps: Stamps) -> Iterator[str]:
        """Spell the recipe in each way that a stored program may have it. `stamps` are the compile's."""
        if isinstance(module := self.module, ModuleDescription):
            for text, extra in itertools.product(former_texts(module.source.text), library_stamps(stamps)):
                former = module._replace(source=dataclasses.replace(module.source, text=text))
                yield former.recipe(extra) + str(self.contract.keywords())


def _given(keywords: Settings | Contract) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    return dict(each for each in keywords._asdict().items() if each not in keywords._field_defaults.items())
