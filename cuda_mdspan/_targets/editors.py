"""The flags with which an editor's clang reads a kernel file."""


def editor_flags() -> list[str]:
    """They are the CPU target's, since clang's CUDA mode needs a toolkit of a version that it knows."""
    from cuda_mdspan._targets.cpu.build import header_folders

    folders = [f"-isystem{folder}" for folder in header_folders()]
    return ["-xc++", "-std=c++17", *folders, "-include", "cuda_mdspan/detail/cpu/prelude.cuh"]
