"""Each example runs as a user would run it. It checks its own result, and picks the GPU where there is one.

There is a class for each example, so that `--dist loadscope` spreads them over the workers.
"""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import pytest

import cuda_mdspan as cm

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    script: str
    says: str
    needs: tuple[str, ...] = ()
    needs_on_gpu: tuple[str, ...] = ("cupy",)
    picture: str | None = None
    covered: ClassVar[set[str]] = set()

    def __init_subclass__(cls):
        cls.covered.add(cls.script)

    def uses_gpu(self):
        return cm.gpu_available()

    def check_output(self, output):
        assert self.says in output

    def test_it_agrees_with_its_reference(self, tmp_path):
        for library in self.needs + self.needs_on_gpu * cm.gpu_available():
            if importlib.util.find_spec(library) is None:
                pytest.skip(f"needs {library}")
        command = [sys.executable, "-W", "always::UserWarning", EXAMPLES / self.script]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "CompileWarning" not in done.stderr
        assert ("chose the CPU target" in done.stdout) != self.uses_gpu()
        self.check_output(done.stdout)
        if self.picture:
            assert (tmp_path / self.picture).read_bytes().startswith(b"\x89PNG")


class TestQuickstart(Example):
    script, says = "quickstart.py", "needs float32 elements"


class TestLayouts(Example):
    script, says = "layouts.py", "Every sum equals NumPy's"


class TestInspectArguments(Example):
    script = "inspect_arguments.py"

    def check_output(self, output):
        arrays, kernels = (
            [line.partition(":")[2].strip() for line in output.splitlines() if line.startswith(label)]
            for label in ("  array:", "  kernel:")
        )
        assert len(arrays) == 5
        assert kernels == arrays


class TestDaskStencil(Example):
    script, says = "dask_stencil.py", "equal SciPy's"
    needs, needs_on_gpu = ("dask", "distributed", "scipy"), ()


class TestHeat(Example):
    script, says = "heat.py", "dt = 0.24"
    needs, picture = ("matplotlib",), "heat.png"


class TestConjugateGradients(Example):
    script, says = "conjugate_gradients.py", "the solution equals SciPy's"
    needs = ("scipy",)


class TestParticles(Example):
    script, says = "particles.py", "argument 1 (particles.mass)"


class TestTorchTraining(Example):
    script, says = "torch_training.py", "as with torch's own operations"
    needs, needs_on_gpu = ("torch",), ()

    def uses_gpu(self):
        return cm.gpu_available() and importlib.import_module("torch").cuda.is_available()


class TestRmsnormJax(Example):
    script, says = "rmsnorm_jax.py", "as with JAX's own operations"
    needs, needs_on_gpu = ("jax",), ()

    def uses_gpu(self):
        return cm.gpu_available() and importlib.import_module("jax").default_backend() == "gpu"


class TestRmsnormTorch(TestTorchTraining):
    script, says = "rmsnorm_torch.py", "equal those of torch's own RMSNorm"


class TestPhotoFilter(Example):
    script, says = "photo_filter.py", "equals SciPy's"
    needs, picture = ("matplotlib", "scipy", "skimage"), "photo_filter.png"


class TestBackprojection(Example):
    script, says = "backprojection.py", "agrees with scikit-image's"
    needs, picture = ("matplotlib", "scipy", "skimage"), "backprojection.png"


class TestTiledMatmul(Example):
    script, says = "tiled_matmul.py", "Each of the 4 tuned products equals NumPy's"


class TestFftConvolution(Example):
    script, says = "fft_convolution.py", "equal numpy.convolve"


class TestFindTheBug(Example):
    script = "find_the_bug.py"

    def check_output(self, output):
        assert "smooth(): a race on tile[0] in shared memory" in output
        assert "index (50,) is outside the extents (50,), in block (1, 0, 0), thread (17, 0, 0)" in output
        if shutil.which("cuda-gdb" if self.uses_gpu() else "gdb") and "may not trace" not in output:
            assert "right = 50" in output
        assert "equals NumPy's" in output


def test_every_example_has_a_test():
    assert {path.name for path in EXAMPLES.glob("*.py")} == Example.covered
