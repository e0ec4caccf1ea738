"""The way in to the targets. The CPU's is imported only when it is wanted."""

from collections.abc import Sequence
from typing import Any

from cuda_mdspan._compile.devices import DEFAULT_ARCH
from cuda_mdspan._compile.linking import Linked
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.textures import Format
from cuda_mdspan._targets.gpu.function import CoreFunction
from cuda_mdspan._targets.gpu.target import GpuTarget
from cuda_mdspan._targets.protocol import Bench, Image, Target

__all__ = [
    "Bench",
    "CoreFunction",
    "Image",
    "Target",
    "editor_flags",
    "find_compiler",
    "make_target",
    "make_texture",
]


def make_target(
    name: str, source: Source, options: Options, check_bounds: bool, sanitize: bool, link: Sequence[Linked]
) -> Target:
    if name == "cuda":
        if sanitize:
            raise ArgumentError(
                "sanitize (or CUDA_MDSPAN_SANITIZE) is for the CPU target, and this module is for the GPU.\n"
                "Pass target='cpu' or sanitize=False. On a GPU, use NVIDIA's compute-sanitizer."
            )
        return GpuTarget(source, options, check_bounds, link)
    if name == "cpu":
        from cuda_mdspan._targets.cpu.target import CpuTarget

        # With an architecture, it starts no CUDA.
        plain = {"arch": DEFAULT_ARCH, **options, "debug": None, "link_time_optimization": None}
        return CpuTarget(source, options, check_bounds, sanitize, link, GpuTarget(source, plain, False, link))
    raise ArgumentError(f"The target (or CUDA_MDSPAN_TARGET) must be 'cuda' or 'cpu', not {name!r}.")


def make_texture(form: Format, device: int) -> Any:
    """An empty texture on a device, or with -1 for the CPU target."""
    if device < 0:
        from cuda_mdspan._targets.cpu.texture import CpuTexture

        return CpuTexture(form)
    from cuda_mdspan._targets.gpu.texture import GpuTexture

    return GpuTexture(form, device)


def find_compiler() -> str:
    """The path of the compiler that the CPU target uses. Raises CompileError if there is none."""
    from cuda_mdspan._targets.cpu.compiler import find_command

    return find_command()[0]


def editor_flags() -> list[str]:
    """List the CPU target's flags for an editor's clang, whose CUDA mode needs a toolkit that it knows."""
    from cuda_mdspan._targets.cpu.build import header_folders

    folders = [f"-isystem{folder}" for folder in header_folders()]
    return ["-xc++", "-std=c++17", *folders, "-include", "cuda_mdspan/detail/cpu/prelude.cuh"]
