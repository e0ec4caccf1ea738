"""Builds the Cython launch path. Everything else is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

cores = len(os.sched_getaffinity(0))
extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        extra_compile_args=["-std=c++17", "-O2", "-g0", "-fno-plt"],
        libraries=["dl"],
    )
    for source in sorted(Path("cuda_mdspan/_native").glob("*.pyx"))
]

if __name__ == "__main__":  # Cython's workers may import this file.
    setup(
        ext_modules=cythonize(
            extensions,
            nthreads=cores,
            build_dir="build/cython",
            compiler_directives={
                "language_level": 3,
                "auto_pickle": False,
                "boundscheck": False,
                "cdivision": True,
                "wraparound": False,
            },
        ),
        options={"build_ext": {"parallel": cores}},
    )
