"""Filtered back-projection, as in computed tomography. The texture unit interpolates between detectors.

Usage: python backprojection.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from skimage import data, transform

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;

// The sinogram has a row for each angle. `directions` holds each angle's cosine and sine.
__global__ void backproject(sampler<float, 2> sinogram, view<const float2, 1> directions,
                            view<float, 2> image) {
  const int angles = sinogram.extent(0), middle = sinogram.extent(1) / 2;
  for_each_index(image.extents(), [&](int row, int column) {
    const float y = row - middle, x = column - middle;
    float sum = 0;
    for (int angle = 0; angle < angles; ++angle)
      sum += sinogram(angle, middle + x * directions(angle).x - y * directions(angle).y);
    image(row, column) = x * x + y * y <= middle * middle ? sum * 3.14159265f / (2 * angles) : 0;
  });
}
"""
shapes = {"sinogram": "angles n", "directions": "angles", "image": "n n"}
backproject = cm.Module(SOURCE, target=target).get_kernel("backproject", shapes=shapes).grid_stride("n*n")

phantom = transform.resize(data.shepp_logan_phantom(), (161, 161))
degrees = np.linspace(0, 180, 180, endpoint=False)
sinogram = transform.radon(phantom, degrees)  # It has a column for each angle.

# The ramp filter of Ramachandran and Lakshminarayanan, as a convolution along the detector.
distance = np.subtract.outer(np.arange(len(sinogram)), np.arange(len(sinogram)))
ramp = np.where(distance == 0, 0.5, -2 * (distance % 2) / (np.pi * np.maximum(abs(distance), 1)) ** 2)
filtered = xp.asarray(ramp @ sinogram, np.float32)

radians = np.deg2rad(degrees)
directions = xp.asarray(np.stack([np.cos(radians), np.sin(radians)], axis=1), np.float32)
with cm.Texture(filtered.T, filter="linear", address="border") as texture:
    image = to_numpy(backproject(texture, directions, cm.output()))

# scikit-image also filters beyond the detector's ends, which only the outermost ring of pixels sees.
expected = transform.iradon(sinogram, degrees, filter_name="ramp")
radius = np.hypot(*(np.indices(image.shape) - len(image) // 2))
error = np.abs(image - expected)[radius < len(image) // 2].max()
assert error < 5e-3, error
print(f"The reconstruction from {len(degrees)} angles agrees with scikit-image's to {error:.1e}.")

panels = {"Phantom": phantom, "Sinogram": sinogram, "Filtered back-projection": image}
figure = Figure(figsize=(11, 4.2), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0)
    axes.set_title(title)
    axes.set_axis_off()
path = sys.argv[1] if len(sys.argv) > 1 else "backprojection.png"
figure.savefig(path)
print(f"Saved {path}.")
