"""Compiles kernels.cu into the package, as kernels.zip. That takes no GPU and no C++ compiler."""

from pathlib import Path

import numpy as np
from setuptools import setup
from setuptools.command.build_py import build_py

import cuda_mdspan as cm


class BuildKernels(build_py):
    def run(self):
        super().run()
        module = cm.Module.from_file("kernels.cu", target="cuda", check_bounds=False)
        for dtype in (np.float32, np.float64):
            # This makes the instantiation, and its variant for large contiguous images.
            image = np.zeros((1024, 1024), dtype)
            module.get_kernel("box_blur").forall(("w", "h")).specialize(image, cm.output())
        folder = Path("." if self.editable_mode else self.build_lib, "smoothing")
        module.save(folder / "kernels.zip", arch=["sm_80", "sm_90"])


setup(cmdclass={"build_py": BuildKernels})
