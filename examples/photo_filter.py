"""A median filter on a cropped and mirrored photograph, which the kernel reads where it lies.

Usage: python photo_filter.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import data

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

SOURCE = """
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

__device__ int nearest(int i, int extent) { return min(max(i, 0), extent - 1); }

// The axes are height, width and channel.
__global__ void median(view<const unsigned char, 3, int> in, view<unsigned char, 3, int> out) {
  cuda_mdspan::for_each_index(out.extents(), [&](int y, int x, int channel) {
    unsigned char window[9];
    for (int k = 0; k < 9; ++k)
      window[k] = in(nearest(y + k / 3 - 1, in.extent(0)), nearest(x + k % 3 - 1, in.extent(1)), channel);

    // The median of nine is the greatest value that has at most four below it.
    int middle = 0;
    for (int value : window) {
      int below = 0;
      for (int other : window) below += other < value;
      if (below <= 4) middle = max(middle, value);
    }
    out(y, x, channel) = middle;
  });
}
"""
median = cm.Module(SOURCE, target=target).get_kernel("median", shapes={"in": "h w c", "out": "h w c"})

photo = data.chelsea().copy()
chance = np.random.default_rng(0).random(photo.shape[:2])
photo[chance < 0.04], photo[chance > 0.96] = 0, 255

crop = xp.asarray(photo)[20:290, 390:60:-1]
clean = median.forall("h*w*c")(crop, cm.output())

expected = ndimage.median_filter(to_numpy(crop), size=(3, 3, 1), mode="nearest")
np.testing.assert_array_equal(to_numpy(clean), expected)
print(f"The median of a crop with shape {crop.shape} and strides {crop.strides} equals SciPy's.")

panels = {"Photograph with noise": photo, "Cropped and mirrored": crop, "3 x 3 median": clean}
figure = Figure(figsize=(12, 3.4), layout="constrained")
widths = [image.shape[1] / image.shape[0] for image in panels.values()]
for axes, (title, image) in zip(figure.subplots(1, 3, width_ratios=widths), panels.items(), strict=True):
    axes.imshow(to_numpy(image))
    axes.set_title(title)
    axes.set_axis_off()
path = sys.argv[1] if len(sys.argv) > 1 else "photo_filter.png"
figure.savefig(path)
print(f"Saved {path}.")
