"""Blurs images on the GPU. Importing it compiles nothing, and does not start CUDA."""

from importlib import resources

import cuda_mdspan as cm

_module = cm.Module.load(resources.files(__name__) / "kernels.zip", lazy=True)
_box_blur = _module.get_kernel("box_blur").forall(("w", "h"))


def box_blur(image):
    """Return the mean of each 3 x 3 neighbourhood of a CuPy, torch, JAX or NumPy array."""
    return _box_blur(image, cm.output())
