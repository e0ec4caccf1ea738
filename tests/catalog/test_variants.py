"""Which kernels get variants, and what those share with their general code."""

import copy
import gzip
import logging
import pickle
import re

import numpy as np
import pytest
from variant_kernels import LARGE, PREAMBLE, SOURCE, fresh, ran_variant, variants_of

import cuda_mdspan as cm
from cuda_mdspan._targets.gpu.target import GpuTarget

X = np.arange(1024, dtype=np.float32).reshape(32, 32)
BODY = "(view<float, 1> y) { EACH(at, 1) y(0) = is_variant; }"
VARIABLES = """
__constant__ float factor = 1;
__device__ float table[2];
__global__ void k(view<float, 1> y) { EACH(at, 1) y(0) = is_variant, y(1) = factor + table[1]; }
"""


@pytest.fixture
def run(target, xp):
    """Launch a kernel that takes one short array, and return what it left there."""

    def run(module, name="k", geometry=LARGE, step=1):
        y = xp.zeros(2 * step, np.float32)[::step]
        module.get_kernel(name)[geometry](y)
        return y.tolist()

    return run


@pytest.fixture
def ptx(monkeypatch):
    """The PTX of each image, as it is made."""
    texts, load = [], GpuTarget.load

    def noting(self, compiled, *args):
        texts.append(gzip.decompress(compiled.ptx).decode())
        return load(self, compiled, *args)

    monkeypatch.setattr(GpuTarget, "load", noting)
    return texts


@pytest.mark.parametrize(
    ("declaration", "name"),
    [
        (f'extern "C" __global__ void k{BODY}', "k"),
        (f"__global__ void k(view<float, 1>); __global__ __launch_bounds__(256) void k{BODY}", "k"),
        (f"namespace a {{ namespace {{ static inline __global__ void k{BODY} }} }}", "a::k"),
        (f"template <int N> __global__ void k{BODY} template __global__ void k<3>(view<float, 1>);", "k<3>"),
        (f"__global__ void norm{BODY}", "norm"),
        (f"__global__ void k{BODY.replace('1>', '1, int>')}\n#define int long long\n", "k"),
    ],
)
@pytest.mark.filterwarnings("ignore:(?s).*inline qualifier ignored")
def test_each_way_to_declare_a_kernel(target, run, declaration, name):
    assert run(fresh(target, PREAMBLE + declaration), name)[0] == 1


def test_set_global_reaches_earlier_and_later_variants_and_those_of_copies(target, run):
    module = fresh(target, PREAMBLE + VARIABLES)
    assert run(module) == [1, 1]
    module.set_global("factor", 2)
    module.set_global("table", [0, 10])
    assert [run(module), run(module, step=3), run(module, geometry=(1, 1))] == [[1, 12], [1, 12], [0, 12]]
    other = copy.deepcopy(module)
    other.set_global("factor", 3)
    assert [run(other), run(module)] == [[1, 13], [1, 12]]
    assert module.get_global("factor") == 2


@pytest.mark.parametrize(
    "source",
    [
        "__device__ int n; __global__ void other() { ++n; } "
        "__global__ void k(view<float, 1> y) { EACH(at, 1) y(0) = is_variant + n; }",
        "__global__ void k(view<float, 1> y) { static int n; EACH(at, 1) y(0) = is_variant + n++; }",
        f"__global__ void k{BODY} static_assert(!is_variant);",
    ],
    ids=["written variable", "static", "does not compile"],
)
def test_the_general_code_stays_with_a_line_in_the_log(target, run, source, caplog):
    with caplog.at_level(logging.INFO, "cuda_mdspan"):
        assert run(fresh(target, PREAMBLE + source))[0] == 0
    assert "k gets no more variants" in caplog.text


@pytest.mark.parametrize(
    "keywords", [{"check_bounds": True}, {"options": {"debug": True}}, {"specialize": False}], ids=repr
)
def test_settings_that_keep_the_general_code(target, run, keywords):
    module = cm.Module(
        f"{PREAMBLE}__global__ void k{BODY}", target=target, **{"check_bounds": False} | keywords
    )
    assert run(module)[0] == 0


def test_a_variant_repeats_no_warning(target, run, recwarn):
    module = fresh(target, f"{PREAMBLE}\n#warning once\n__global__ void k{BODY}")
    assert run(module)[0] == 1
    assert [each.category for each in recwarn] == [cm.CompileWarning]


def test_a_variant_is_linked_as_its_kernel_is(target, run):
    source = (
        "__device__ float seven(); __global__ void k(view<float, 1> y) { y(0) = is_variant, y(1) = seven(); }"
    )
    assert run(fresh(target, PREAMBLE + source, link=["__device__ float seven() { return 7; }"])) == [1, 7]


@pytest.mark.parametrize(("text", "expected"), [("", [False]), ("shapes", [True]), ("0", [])])
def test_the_environment_sets_the_default_and_a_pickle_keeps_it(monkeypatch, text, expected):
    monkeypatch.setenv("CUDA_MDSPAN_SPECIALIZE", text)
    stored = pickle.dumps(fresh("cuda").get_kernel("twice"))
    monkeypatch.delenv("CUDA_MDSPAN_SPECIALIZE")
    noted = variants_of(kernel := pickle.loads(stored))
    kernel[LARGE].specialize(X, cm.output())
    assert [knows_shapes for knows_shapes, _, _ in noted] == expected


def test_a_wrong_level_is_refused(monkeypatch):
    with pytest.raises(cm.ArgumentError, match='specialize must be "layout", "shapes" or False, not True'):
        fresh("cuda", specialize=True)
    monkeypatch.setenv("CUDA_MDSPAN_SPECIALIZE", "all")
    with pytest.raises(
        cm.ArgumentError, match="CUDA_MDSPAN_SPECIALIZE must be layout, shapes or 0, not 'all'"
    ):
        fresh("cuda")


def test_specialize_compiles_what_a_launch_then_runs(target, xp, torch):
    kernel, x = fresh(target).get_kernel("twice"), xp.asarray(X)
    noted = variants_of(kernel)
    assert kernel[1, 32].specialize(X, cm.output()) is kernel
    shown = kernel[LARGE].specialize(*(torch.empty(32, 32, device="meta") for _ in range(2)))
    assert (type(shown), shown.name) == (cm.Kernel, "twice")
    assert shown is not kernel
    assert ran_variant(x, kernel[LARGE](x, cm.output()))
    assert len(noted) == 1
    assert ran_variant(x.T[1:], shown[LARGE](x.T[1:], cm.output()))


def test_meta_tensors_overlap_as_their_storages_say(torch):
    launcher, both = fresh("cuda").get_kernel("twice")[1, 32], torch.empty(64, 32, device="meta")
    assert launcher.specialize(both[:32], both[32:]).name == "twice"
    with pytest.raises(cm.ArgumentError, match="shares some with argument 1"):
        launcher.specialize(both[:32], both[1:33])


def test_specialize_checks_the_call():
    with pytest.raises(cm.ArgumentError, match="float64"):
        fresh("cuda").get_kernel("twice")[LARGE].specialize(X.astype(np.float64), cm.output())


@pytest.mark.parametrize("options", [[], ["-rdc=true"]], ids=repr)
def test_a_variant_has_its_kernels_name_and_wide_loads_with_no_stack(ptx, options):
    source = """__global__ void rows(shaped<const float, 'n', 'd'> x, shaped<float, 'n'> y) {
      EACH(i, x.extent(0)) {
        float sum = 0;
        for (int j = 0; j < x.extent(1); ++j) sum += x(i, j);
        y(i) = sum;
      }
    }"""
    x = aligned((100, 4))
    fresh("cuda", PREAMBLE + source, options).get_kernel("rows")[LARGE].specialize(x, cm.output())
    (body,) = re.findall(r"(?ms)\.entry _ZN19cuda_mdspan_variant4rowsE.*?^\}", ptx[-1])
    assert "ld.global.v4" not in ptx[0]
    assert "ld.global.v4" in body
    assert not re.search(r"\bcall\b|\.local", body)


def test_a_loop_that_starts_from_the_threads_index_counts_in_32_bits(ptx):
    """The assembler unrolls no other."""
    source = """__global__ void k(view<const float, 2> x, view<float, 2> y) {
      float sum = 0;
      for (int j = threadIdx.x; j < x.extent(1); j += 32) sum += x(blockIdx.x, j);
      y(blockIdx.x, threadIdx.x) = sum;
    }"""
    fresh("cuda", PREAMBLE + source).get_kernel("k")[1024, 32].specialize(aligned((1024, 1000)), X)
    assert "cuda_mdspan_variant" in ptx[-1]
    assert set(re.findall(r"setp\.\w+\.[su](\d+)", ptx[-1])) == {"32"}


def aligned(shape):
    memory = np.zeros(np.prod(shape) + 4, np.float32)
    return memory[-memory.ctypes.data % 16 // 4 :][: np.prod(shape)].reshape(shape)


@pytest.mark.parametrize(
    ("attribute", "directives"),
    [
        ("", set()),
        ("__launch_bounds__(512, 3)", {"maxntid 512", "minnctapersm 3"}),
        ("__maxnreg__(40)", {"maxnreg 40"}),
        ("__cluster_dims__(2, 1, 1)", {"explicitcluster", "reqnctapercluster 2"}),
    ],
)
def test_a_variant_keeps_its_kernels_attributes(ptx, attribute, directives):
    module = fresh("cuda", f"{PREAMBLE}__global__ void {attribute} k{BODY}", ["-arch=sm_90"])
    module.get_kernel("k")[LARGE].specialize(X[0].copy())
    head = re.search(r"(?s)\.entry _ZN19cuda_mdspan_variant1k[^)]*\)(.*?)\{", ptx[-1])[1]
    assert {*re.findall(r"\.(\w+(?: \d+)?)", head)} == directives


def test_a_kernel_that_calls_through_pointers_keeps_its_general_code():
    source = "__global__ void k(view<float, 1> y, float (**f)(float)) { y(0) = (*f)(1); }"
    kernel = fresh("cuda", PREAMBLE + source).get_kernel("k")
    assert kernel[LARGE].specialize(X[0].copy(), None) is kernel


def test_a_module_with_very_large_variables_keeps_its_general_code():
    kernel = fresh("cuda", f"{PREAMBLE}__device__ char table[1 << 25]; __global__ void k{BODY}").get_kernel(
        "k"
    )
    assert kernel[LARGE].specialize(X[0].copy()) is kernel


def test_a_specialized_kernel_has_its_kernels_key_in_a_graph_of_torch():
    kernel = fresh("cuda").get_kernel("twice")
    assert kernel[LARGE].specialize(X, cm.output())._key == kernel._key


def test_offsets_are_never_tested_at_run_time(ptx):
    source = """__global__ void k(view<float, 2> y, int step) {
      subview(y, cuda::std::pair{step, 2 * step}, cuda::std::full_extent)(threadIdx.x, blockIdx.x) = 1;
    }"""
    fresh("cuda", PREAMBLE + source).get_kernel("k")[LARGE].specialize(X.copy(), 2)
    fresh("cuda", SOURCE).get_kernel("twice")[LARGE].specialize(X, cm.output())
    assert ["0f4EFA56EA" in each for each in ptx] == [False, True, False, False, False]


@pytest.mark.gpu
def test_a_cooperative_grid_of_every_block_that_fits_still_runs(cupy):
    source = """#include <cooperative_groups.h>
    __global__ void k(view<float, 1> y) {
      EACH(at, 1) y(0) = 1;
      cooperative_groups::this_grid().sync();
      if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) y(1) = y(0) + 1;
    }"""
    from cuda.core import LaunchConfig

    kernel, y = fresh("cuda", PREAMBLE + source).get_kernel("k"), cupy.zeros(2, np.float32)
    each = kernel.occupancy.max_active_blocks_per_multiprocessor(256, 0)
    grid = each * cupy.cuda.Device().attributes["MultiProcessorCount"]
    cm.launch(None, LaunchConfig(grid=grid, block=256, is_cooperative=True), kernel, y)
    assert y.tolist() == [1, 2]
