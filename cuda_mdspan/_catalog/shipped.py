"""What a loaded module takes from its bundle: the code, if that will do here, and the variants."""

from collections.abc import Iterable

from cuda_mdspan._catalog.description import Settings
from cuda_mdspan._compile import toolkit
from cuda_mdspan._compile.bundle import Bundle, release
from cuda_mdspan._compile.devices import choose_arch, default_arch
from cuda_mdspan._compile.headers import cccl_version
from cuda_mdspan._compile.includes import Stamps
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.results import Player
from cuda_mdspan._launch.native import Function, gpu_available
from cuda_mdspan._model.facts import Fact, Level


def open_code(bundle: Bundle, settings: Settings, stamps: Stamps) -> Player | None:
    """Return None if everything must be compiled from the source. This starts CUDA."""
    code = bundle.code
    if code["release"] != release() or settings.target != "cuda" or settings.sanitize:
        return None
    # A driver runs the code of an older CUDA.
    if code["cuda"] > toolkit.BINDINGS_MAJOR or settings.checks_bounds != bundle.check_bounds:
        return None
    # A new variant takes the bytes that were packed for the bundle's code, as may a new image's variables.
    shares_layouts = settings.specialize or code["has_library_variables"]
    if shares_layouts and (code["cuda"], code["cccl"]) != (toolkit.cuda_major(), cccl_version()):
        return None
    arch = choose_arch(bundle.archs, default_arch()) if gpu_available() else bundle.archs[-1]
    return Player(bundle.read, arch, bundle.archs, stamps) if arch in bundle.archs else None


def special_arch(bundle: Bundle) -> Options:
    """Choose an architecture such as sm_90a, if the bundle has one for this GPU. The source may need it."""
    arch = choose_arch(bundle.archs, default_arch())
    return {"arch": arch} if arch.endswith(("a", "f")) else {}


def offer_only(shipped: list[tuple[bool, frozenset[Fact]]], function: Function) -> None:
    """Let a function choose among the variants of its bundle, and make no others."""
    build = function.find_variant

    def find(knows_shapes: bool, given: Iterable[Fact], *, is_trial: bool = False) -> Function | None:
        facts = frozenset(given)
        fitting = [known for _, known in shipped if known <= facts]
        return build(knows_shapes, max(fitting, key=len), is_trial=True) if fitting else None

    # What is known with the shapes includes what is known without.
    levels = (Level.SHAPES if knows_shapes else Level.LAYOUT for knows_shapes, _ in shipped)
    function.level, function.find_variant = max(levels, default=Level.GENERAL), find
