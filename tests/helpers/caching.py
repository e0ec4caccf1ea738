"""Sources and processes for the tests of the cache."""

import os
import subprocess
import sys

import cuda_mdspan as cm

PLAIN = "__global__ void k(float) {}"

INCLUDING = '#include "real.h"\n__global__ void k(real) {}'

PRECOMPILED = "#include <cuda/std/cstdint>\n"

SHOW = """
import logging, sys, cuda_mdspan as cm
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
def show(source, **settings):
    print("signature:", cm.Module(source, **settings).get_kernel("k").signature)
"""


def signature(source, options=None, target="cuda"):
    return str(cm.Module(source, options, target=target).get_kernel("k").signature)


def write(path, text):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def start(script):
    root = os.path.dirname(os.path.dirname(cm.__file__))
    settings = os.environ | {"PYTHONPATH": os.pathsep.join([root, os.environ.get("PYTHONPATH", root)])}
    return subprocess.Popen(
        [sys.executable, "-c", SHOW + script], env=settings, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output
