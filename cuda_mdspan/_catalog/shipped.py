"""Decides whether a bundle's code will do for this process and these settings."""

from cuda_mdspan._catalog.description import Settings
from cuda_mdspan._compile import toolkit
from cuda_mdspan._compile.bundle import Bundle, release
from cuda_mdspan._compile.devices import default_arch
from cuda_mdspan._compile.headers import cccl_version
from cuda_mdspan._compile.includes import Stamps
from cuda_mdspan._compile.results import Player
from cuda_mdspan._launch.native import gpu_available


def open_code(bundle: Bundle, settings: Settings, stamps: Stamps) -> Player | None:
    """Return None if everything must be compiled from the source. This starts CUDA."""
    code = bundle.code
    if code["release"] != release() or settings.target != "cuda" or settings.sanitize:
        return None
    # A driver runs the code of an older CUDA.
    if code["cuda"] > toolkit.BINDINGS_MAJOR or settings.checks_bounds != bool(bundle.check_bounds):
        return None
    # A new variant takes the bytes that were packed for the bundle's code, as may a new image's variables.
    shares_layouts = settings.specialize or code["has_library_variables"]
    if shares_layouts and (code["cuda"], code["cccl"]) != (toolkit.cuda_major(), cccl_version()):
        return None
    player = Player(bundle.read, code["archs"], stamps)
    player.arch = player.arch_for(default_arch())
    if player.arch not in code["archs"] and not gpu_available():
        player.arch = code["archs"][0]
    return player
