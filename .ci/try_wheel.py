"""Checks that an installed wheel is whole, and compiles and packs a GPU kernel with only what pip brought."""

import os
import sys
from pathlib import Path

import numpy as np

import cuda_mdspan as cm
from cuda_mdspan._compile.headers import system_folders

os.environ.update(PATH="", CXX="no-compiler", CUDA_MDSPAN_CACHE="0")
package = Path(cm.__file__).parent
for name in ("py.typed", "_launch/native.pyi", "include/cuda_mdspan/mdspan.cuh"):
    assert (package / name).is_file(), f"the wheel lacks {name}"
for folder in system_folders():
    assert Path(folder).resolve().is_relative_to(Path(sys.prefix).resolve()), (
        f"{folder} did not come with pip"
    )

source = """
#include <cuda_mdspan/mdspan.cuh>
struct Shift { float by; };
__global__ void shift(cuda_mdspan::view<float, 1> x, Shift shift) { x(threadIdx.x) += shift.by; }
"""
x = np.zeros(5, np.float32)
view, shift = cm.Module(source, target="cuda").get_kernel("shift").pack(x, {"by": 2})
assert x.ctypes.data in np.frombuffer(view, np.uint64)
assert shift == np.float32(2).tobytes()
print(f"The wheel works on Python {sys.version.split()[0]}.")
