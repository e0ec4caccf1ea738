"""Two planted bugs. The sanitizer finds the race, check_bounds the bad index, and a debugger shows why."""

import re
import shutil
import subprocess
import sys

import numpy as np

import cuda_mdspan as cm

if cm.gpu_available():
    import cupy as xp

    target, to_numpy = "cuda", xp.asnumpy
else:
    print("There is no GPU here, so this example chose the CPU target and NumPy arrays.")
    xp, target, to_numpy = np, "cpu", np.asarray

RACY = """\
#include <cuda_mdspan/mdspan.cuh>
using cuda_mdspan::view;

__global__ void smooth(view<const float, 1> x, view<float, 1> y) {
  __shared__ float tile[32];
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, n = x.extent(0);
  if (i >= n) return;
  tile[t] = x(i);
  const int left = max(i - 1, 0), right = min(i + 1, n);
  y(i) = ((t > 0 ? tile[t - 1] : x(left)) + tile[t] + x(right)) / 3;
}
"""
BUGGY = RACY.replace("tile[t] = x(i);", "tile[t] = x(i); __syncthreads();")
FIXED = BUGGY.replace("min(i + 1, n)", "min(i + 1, n - 1)")
SUSPECT = "smooth.cu:10"  # The line that reads the neighbours.
SIGNAL = np.sin(np.arange(50, dtype=np.float32))


def sanitize(source: str) -> None:
    """The sanitizer runs on the CPU target, with or without a GPU."""
    module = cm.Module(source, {"name": "smooth.cu"}, target="cpu", sanitize=True)
    module.get_kernel("smooth")[2, 32](SIGNAL, cm.output(SIGNAL.shape))


def find_the_race() -> None:
    try:
        sanitize(RACY)
    except cm.LaunchError as error:
        print("1. The sanitizer finds the race:", *str(error).splitlines(), sep="\n   ")
    else:
        raise SystemExit("The sanitizer missed the race.")


def smooth(source: str, *, debug: bool = False) -> np.ndarray:
    module = cm.Module(source, {"name": "smooth.cu", "debug": debug}, target=target, check_bounds=True)
    y = xp.empty(SIGNAL.shape, np.float32)
    module.get_kernel("smooth")[2, 32](xp.asarray(SIGNAL), y)
    return to_numpy(y)


def find_the_thread() -> tuple[int, int]:
    try:
        smooth(BUGGY)
    except cm.BoundsError as error:
        print(f"2. With the barrier in, check_bounds finds the bad index:\n   {error}")
        block, thread = re.findall(r"(?:block|thread) \((\d+)", str(error))
        return int(block), int(thread)
    raise SystemExit("The bounds check missed the bug.")


def show_its_variables(block: int, thread: int) -> None:
    """Runs this script again under a debugger, which stops that one thread before the bad read."""
    debugger = "cuda-gdb" if target == "cuda" else "gdb"
    if not shutil.which(debugger):
        print(f"3. {debugger} is not installed, so this step is left out.")
        return
    commands = [
        "set debuginfod enabled off",
        "set breakpoint pending on",
        f"break {SUSPECT} if blockIdx.x == {block} && threadIdx.x == {thread}",
        "run",
        "info locals",
    ]
    options = ["-nx", "-batch", *(f"-ex={command}" for command in commands)]
    script = [sys.executable, __file__, "--in-debugger"]
    done = subprocess.run([debugger, *options, "--args", *script], capture_output=True, text=True)
    if "ptrace" in done.stderr:
        print(f"3. {debugger} may not trace processes here, so this step is left out.")
        return
    if f"right = {SIGNAL.size}" not in done.stdout:
        raise SystemExit(f"{debugger} did not show the bad index:\n{done.stdout}{done.stderr}")
    lines = re.findall(r"^(?:\d+\t.*|\w+ = .*)$", done.stdout, re.MULTILINE)
    print(f"3. {debugger}, after `{commands[2]}`, shows why:", *lines, sep="\n   ")


if "--in-debugger" in sys.argv:
    smooth(BUGGY, debug=True)
else:
    find_the_race()
    show_its_variables(*find_the_thread())
    expected = np.convolve(np.pad(SIGNAL, 1, mode="edge"), np.ones(3) / 3, mode="valid")
    np.testing.assert_allclose(smooth(FIXED), expected, atol=1e-6)
    sanitize(FIXED)
    print("4. With `right` held to n - 1, the sanitizer finds nothing, and the result equals NumPy's.")
