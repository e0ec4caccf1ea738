"""Makes a module's bundle, by repeating for each architecture all that has been asked of the module."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cuda_mdspan._catalog.catalog import Catalog
from cuda_mdspan._catalog.description import Contract, ModuleDescription
from cuda_mdspan._catalog.keywords import find_enums
from cuda_mdspan._catalog.variants import Variants
from cuda_mdspan._compile import toolkit
from cuda_mdspan._compile.bundle import Bundle, pack_bundle, release
from cuda_mdspan._compile.devices import default_arch
from cuda_mdspan._compile.headers import cccl_version
from cuda_mdspan._compile.includes import is_own, require_unchanged, stamp_of
from cuda_mdspan._compile.inputs import Inputs
from cuda_mdspan._compile.results import Recorder
from cuda_mdspan._launch.native import Function, KernelBase
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.facts import Level
from cuda_mdspan._model.signature import Form, Signature

# CCCL lays these out.
_LIBRARY_FORMS = (Form.MDSPAN, Form.EXTENTS, Form.OPTIONAL)


class _Repeater(Catalog):
    """Makes every compile that the module's own kernels need, and all that the `live` module has made."""

    def repeat(self, live: Catalog) -> None:
        asked = _asked_for(live)
        # Templates come first, since their names may share a compile with a signature, which is not kept.
        for name in sorted({*self.kernels(), *asked}, key=lambda name: (name in self._entries, name)):
            try:
                KernelBase(name, self.find(name, Contract()))._parameter_names()
                find_enums(self._compiler, name)
            except CompileError:
                if name in asked:  # A source may also have kernels that Python cannot launch.
                    raise
        self._repeat_probes(live)
        for name, entry in sorted(self._entries.items()):
            for function in entry.functions.values():
                if function.plan.habits:
                    function.plan.habits()
                if entry.variants and name in asked:
                    self._repeat_variants(name, function, entry.variants, live)

    def _repeat_probes(self, live: Catalog) -> None:
        """Inference also probes instantiations that it does not make, and these need not compile."""
        probed = dict(live._compiler.keep("probed", list[tuple[str, bool]]))  # A loaded module's.
        for name in live._probed:
            probed[name] = probed.get(name) or (name in live._entries and bool(live._entries[name].functions))
        for name, was_made in self._compiler.keep("probed", lambda: sorted(probed.items())):
            if was_made:
                self._function(name, Contract())
            else:
                with contextlib.suppress(CompileError):
                    self._probe(name)

    def _repeat_variants(self, name: str, function: Function, variants: Variants, live: Catalog) -> None:
        theirs, made = live._function(name, Contract()), live._entries[name].variants
        # Facts name the places of fields, which another target or architecture may have moved.
        if made and function.level != Level.GENERAL and theirs.plan.signature == function.plan.signature:
            wanted = {*made.made(), *live._shipped_variants(name)}
            built = [
                (level, sorted(facts, key=repr))
                for level, facts in wanted
                if variants.find(level, facts, is_trial=True)
            ]
            self._compiler.keep(("variants", name), lambda: sorted(built, key=repr))


def _asked_for(live: Catalog) -> list[str]:
    """List the names that have given a kernel, here or for the bundle that the module was loaded from."""
    made = (name for name, entry in live._entries.items() if entry.functions)
    return sorted({*live._found, *made, *(bundle.kernels if (bundle := live.description.bundle) else ())})


def make_bundle(live: Catalog, arch: str | Iterable[str] | None, label: str) -> bytes:
    settings = live.description.settings
    archs = _own_archs(live.description) if arch is None else _read_archs(arch)
    inputs = live._compiler.inputs.simplified()
    headers = inputs.find_headers()
    if not headers and not live.description.headers:  # Then the code need not depend on any folder.
        inputs = inputs.moved(lambda _: "")
    for_gpu = settings._replace(options=inputs.options, target="cuda", specialize=None, sanitize=False)
    description = live.description._replace(
        source=inputs.source, link=inputs.link, settings=for_gpu, bundle=None
    )
    entries, has_library_variables = dict[str, bytes](), False
    for each in archs:
        catalog = _Repeater(description, recorder := Recorder(each))
        catalog.repeat(live)
        variables = Signature(catalog.variables.describe_all())
        has_library_variables |= any(part.form in _LIBRARY_FORMS for part in variables.walk())
        entries |= recorder.entries()
        headers |= _read_headers(catalog)
    require_unchanged(live.stamps, {path: stamp_of(data) for path, data in headers.items()})
    fields = {
        "name_expressions": settings.names,
        "check_bounds": bool(settings.check_bounds),
        "track_writes": settings.tracks_writes,
        "values": {name: data.hex() for name, data in sorted(live.variables.values.items())},
        "kernels": _asked_for(live),
        "archs": archs,
        "code": {
            "release": release(),
            "cuda": toolkit.cuda_major(),
            "cccl": cccl_version(),
            "has_library_variables": has_library_variables,
        },
    }
    data = pack_bundle(*_relative(inputs, headers), fields, entries)
    _require_whole(inputs, Bundle(data, label))
    return data


def _own_archs(description: ModuleDescription) -> list[str]:
    if description.bundle:
        return description.bundle.archs
    return [str(description.settings.options.get("arch") or default_arch()).replace("compute_", "sm_")]


def _read_archs(given: str | Iterable[str]) -> list[str]:
    archs = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not archs or not all(isinstance(each, str) and re.fullmatch(r"sm_\d+[af]?", each) for each in archs):
        raise ArgumentError(f'arch must list architectures, such as ["sm_80", "sm_90"], not {given!r}.')
    return sorted(set(archs))


def _read_headers(catalog: Catalog) -> dict[str, bytes]:
    """Read those that the compile depended on. A library's header may have included one of the user's."""
    paths = [path for path, stamp in catalog.stamps.items() if is_own(stamp)]
    found = {os.path.abspath(path): Path(path).read_bytes() for path in paths}
    require_unchanged(catalog.stamps)
    return found


def _relative(inputs: Inputs, headers: Mapping[str, bytes]) -> tuple[Inputs, dict[str, bytes]]:
    """Spell the paths from the folder that holds them all, and drop the folders that hold no header."""
    own = [each.directory for each in inputs.sources() if each.directory]

    def is_used(path: str) -> bool:
        return path in own or any(f"{each}/".startswith(os.path.join(path, "")) for each in headers)

    used = filter(is_used, map(os.path.abspath, inputs.options["include_path"]))
    root = os.path.commonpath([*own, *used, *map(os.path.dirname, headers)] or ["/"])
    moved = inputs.moved(lambda path: f"./{os.path.relpath(path, root)}" * is_used(os.path.abspath(path)))
    return moved, {os.path.relpath(path, root): data for path, data in headers.items()}


def _require_whole(inputs: Inputs, bundle: Bundle) -> None:
    """Refuse a bundle whose source would not find the same headers inside it."""
    unpacked, stamps = bundle.unpack()
    found = unpacked.find_headers()
    held = {data for path, data in found.items() if path in stamps}
    lost = [path for path, data in inputs.find_headers().items() if data not in held]
    if outside := [*lost, *(path for path in found if path not in stamps)]:
        raise CompileError(
            f"{outside[0]} would not be found in the bundle, as it is included by an absolute path or "
            "through a link.\nInclude it by its path from the source, or from a folder in include_path."
        )
