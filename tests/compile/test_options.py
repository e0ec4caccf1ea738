"""Options as flags, and macros as a dict."""

import pickle

import numpy as np
import pytest
from support import HEADER

import cuda_mdspan as cm

compilers = pytest.mark.parametrize("compiler", ["cpu", "cuda"])


def signature(source, options, compiler="cuda"):
    return str(cm.Module(source, options, target=compiler).get_kernel("k").signature)


@compilers
def test_flags_are_taken_in_each_spelling(compiler, tmp_path):
    (tmp_path / "real.h").write_text("typedef float real;")
    flags = [
        *("-std=c++11", "-O3", "--use_fast_math", "-Xcompiler", "-fPIC", "--expt-relaxed-constexpr", ""),
        *("-DA=1", "-D", "B=2", "-D C=3", "--define-macro=D=4", "-DE", "-DTWICE(x)=2 * x"),
        *("-DGONE", "-UGONE", "-UBACK", "-DBACK=1", "-DBACK=6", f"-I{tmp_path}"),
    ]
    source = """
    #include <real.h>
    #ifndef GONE
    static_assert(A == 1 && B == 2 && C == 3 && D == 4 && E == 1 && TWICE(4) == 8 && BACK == 6);
    static_assert(__cplusplus == 201703);
    __global__ void k(real) {}
    #endif
    """
    module = cm.Module(source, flags, target=compiler)
    assert str(pickle.loads(pickle.dumps(module)).get_kernel("k").signature) == "float"


@pytest.mark.parametrize(
    ("flags", "condition"),
    [
        (("--std", "c++20", "-arch=compute_80"), "__cplusplus == 202002 && __CUDA_ARCH__ == 800"),
        (("-gencode", "arch=compute_86,code=sm_86"), "__CUDA_ARCH__ == 860"),
        (("-rdc=true", "-G"), "__CUDACC_RDC__ && __CUDACC_DEBUG__"),
        (("-ftz=true", "--fmad", "false", "-maxrregcount=32", "-Xptxas=-O2", "--diag-suppress=177,550"), "1"),
    ],
)
def test_flags_reach_nvrtc(flags, condition):
    source = f"#if {condition}\n__global__ void k(int) {{ {'int unused;' * (condition == '1')} }}\n#endif"
    assert signature(source, flags) == "int"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--use-fast-math"], "'--use-fast-math' is not one .* Did you mean --use_fast_math"),
        (["-lineinf"], "Did you mean --lineinfo"),
        (["kernel.cu"], "'kernel.cu' is not one"),
        (["-D"], "'-D' needs a value"),
        (["-ftz=yes"], "cannot take the value 'yes'"),
        (["-lineinfo=false"], "takes no value"),
        ([3], "must be a str, not int"),
        (["-dlto"], "no code that can be launched"),
        ({"define_macro": {"A B": 1}}, "'A B', which cannot be the name"),
        ({"define_macro": {"A": float("inf")}}, "macro A .* not inf"),
        ({"define_macro": {"A": "1\n#define B"}}, "macro A .* one line"),
        ({"define_macro": {"A": [1]}}, r"macro A .* not \[1\]"),
    ],
)
def test_a_bad_flag_or_macro_is_refused_by_name(options, message):
    with pytest.raises(cm.ArgumentError, match=message):
        cm.Module("", options)


@compilers
def test_macros_may_be_numbers(compiler):
    values = {"I": -3, "N": np.int64(2**40), "X": 0.1, "Y": np.float32(0.5), "ON": True, "OFF": np.False_}
    source = """
    static_assert(2-I == 5 && N == 1ll << 40 && X == 0.1 && Y == 0.5 && BARE == 1);
    #if ON && !OFF
    __global__ void k(T) {}
    #endif
    """
    assert signature(source, {"define_macro": values | {"BARE": None, "T": "float"}}, compiler) == "float"


@compilers
@pytest.mark.parametrize("pre_include", [False, True])
def test_a_macro_may_have_any_name(compiler, pre_include, tmp_path):
    names = ["vector", "Tile"]
    if not (pre_include and compiler == "cuda"):  # NVRTC's built-in header then sees the macros too.
        names += ["size", "value", "used", "aligned", "time", "FILE", "EOF", "BUFSIZ", "first"]
    options = {"define_macro": dict.fromkeys(names, 4)}
    if pre_include:
        (tmp_path / "first.h").write_text("static_assert(vector == 4);")
        options["pre_include"] = str(tmp_path / "first.h")
    checks = "".join(f"static_assert({name} == 4);" for name in names)
    source = f"#include <stdio.h>\n{HEADER}{checks}__global__ void k(view<int, vector>) {{}}"
    assert signature(source, options, compiler) == "cuda_mdspan::view<int, 4>"


@compilers
def test_a_macro_that_configures_a_header_reaches_it(compiler):
    source = "#include <assert.h>\n#include <cuda_fp16.h>\ntypedef int half;\n"
    source += "__global__ void k(half) { assert(no); }"
    assert signature(source, ["-DNDEBUG", "-DCUDA_NO_HALF"], compiler) == "int"


@compilers
def test_a_makefiles_flags_that_change_nothing_are_ignored(compiler):
    flags = "-res-usage -lcublas -l m -L/opt/lib -Xlinker -rpath=. -shared -c -o k.o -MMD -MF k.d -m 64 -t0"
    flags += " --cudart=static -x cu -Werror all-warnings -Wall -fPIC --threads 4 -arch=all-major -keep"
    assert signature("__global__ void k(int) {}", flags.split(), compiler) == "int"


@pytest.mark.parametrize("arch", ["sm_35", "compute_35"])
def test_an_architecture_that_nvrtc_lacks_is_refused_with_those_that_it_has(arch):
    with pytest.raises(cm.CompileError, match=r"NVRTC 1.* sm_35\. It has .*sm_75, sm_80, .*sm_90"):
        cm.Module("", {"arch": arch})


@pytest.mark.gpu
def test_code_for_a_virtual_architecture_runs_on_a_later_one(cupy):
    source = HEADER + "__device__ int v; __global__ void k(view<int, 1> y) { y(0) = __CUDA_ARCH__ + v; }"
    made, y = cm.Module(source, ["-arch=compute_75"]), cupy.zeros(1, np.int32)
    made.set_global("v", 1)
    made.get_kernel("k")[1, 1](y)
    assert int(y[0]) == 751
