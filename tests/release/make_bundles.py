"""Writes a release's bundle: `python make_bundles.py PREFIX`, with that release installed."""

import sys
import tempfile
from pathlib import Path

import cuda_mdspan as cm

FILES = {
    "include/pair.h": "struct Pair { int a; short b; };",
    "first.h": "#define FIRST 10000",
    "src/twice.cu": "__device__ int twice(int x) { return 2 * x; }",
    "src/kernels.cu": """
#include <pair.h>
__constant__ int offset;
__device__ int twice(int x);
__global__ void plain(Pair pair, int* out) { *out = FIRST + offset + twice(pair.a) + pair.b; }
template <class T, int N = 2> __global__ void times(T* out) { *out = N * VALUE + offset; }
""",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        options = {
            "define_macro": ("VALUE", "7"),
            "include_path": f"{folder}/include",
            "pre_include": f"{folder}/first.h",
        }
        settings = {"name_expressions": ["times<int, 4>"], "link": [f"{folder}/src/twice.cu"]}
        module = cm.Module.from_file(f"{folder}/src/kernels.cu", options, **settings)
        module.set_global("offset", 100)
        module.save(Path(__file__).with_name("bundles") / f"{sys.argv[1]}.zip", "sm_90")
