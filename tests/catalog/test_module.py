"""Source in, kernels out: names, messages, options and files."""

import os
import struct
import subprocess
import sys
import warnings

import numpy as np
import pytest
from cuda.core import ProgramOptions
from support import module, needs_cuda, to_numpy

import cuda_mdspan as cm

NAMED = """
__global__ void plain(int* out) { *out = 1; }
extern "C" __global__ void unmangled(int* out) { *out = 2; }
namespace outer::inner { __global__ void plain(int* out) { *out = 3; } }
static __global__ void internal(int* out) { *out = 4; }
namespace { __global__ void anonymous(int* out) { *out = 5; } }
#define MAKE(name, value) __global__ void name(int* out) { *out = value; }
MAKE(generated, 6)
template <class T, int N> __global__ void given(T* out) { *out = N; }
__global__ void __launch_bounds__(64) bounded(int* out) { *out = 9; }
namespace c { extern "C" __global__ void scoped(int* out) { *out = 10; } }
__global__ void twice(int* out) {}
__global__ void twice(float* out) {}
__global__ void mixed(int* out) {}
template <class T> __global__ void mixed(T* out, T value) {}
__device__ int helper(int value) { return value; }
"""
STORE = "__global__ void k(int* out) { *out = VALUE; }\n"


def run(kernel, xp):
    out = xp.zeros(1, "int32")
    kernel[1, 1](out)
    return int(to_numpy(out)[0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", 1),
        ("::plain", 1),
        ("unmangled", 2),
        ("outer::inner::plain", 3),
        (" outer :: inner :: plain ", 3),
        ("internal", 4),
        ("anonymous", 5),
        ("generated", 6),
        ("given<int, 7>", 7),
        ("given<int, (1 << 3)>", 8),
        ("bounded", 9),
        ("c::scoped", 10),
    ],
)
def test_a_kernel_is_found_by_its_cxx_name(target, xp, name, expected):
    assert run(module(NAMED, target).get_kernel(name), xp) == expected


@pytest.mark.parametrize("name", ["plain", "unmangled", "internal", "anonymous", "generated", "c::scoped"])
def test_a_signature_needs_no_gpu(name):
    assert str(module(NAMED).get_kernel(name).signature) == "int*"


def test_a_name_gives_the_same_kernel_each_time():
    assert module(NAMED).get_kernel("plain") is module(NAMED).get_kernel("plain")


@pytest.fixture(params=["cuda", "cpu"])
def compiler(request):
    """A target for tests that only compile, which needs no GPU."""
    return request.param


@pytest.mark.parametrize("name", ["twice", "mixed"])
def test_an_overloaded_name_is_refused(compiler, name):
    with pytest.raises(cm.CompileError, match="overloaded"):
        module(NAMED, compiler).get_kernel(name)


@pytest.mark.parametrize("name", ["missing", "helper", "given<1, 2, 3>"])
def test_an_unknown_name_lists_the_plain_kernels(compiler, name):
    with pytest.raises(cm.CompileError, match=r"has no kernel .* anonymous, bounded, generated, internal, "):
        module(NAMED, compiler).get_kernel(name)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "k; int x",
        "k>()",
        "k<int>; //",
        "k<int/*>",
        "k\n#include <x>",
        'k<"a">',
        "k<{}>",
        "k<(>",
        "1k",
        None,
        b"k",
    ],
)
def test_what_is_no_name_never_reaches_the_compiler(name):
    with pytest.raises(cm.CompileError, match="is not the name of a kernel"):
        module(NAMED).get_kernel(name)


def test_a_name_that_a_macro_redirects_gets_the_types_and_the_code_of_one_kernel(target, xp):
    source = (
        "__global__ void a(float* out) { *out = 1; }\n__global__ void b(int* out) { *out = 2; }\n#define a b"
    )
    assert run(cm.Module(source, target=target).get_kernel("a"), xp) == 2


def test_a_kernel_that_the_preprocessor_drops_does_not_disturb_the_others(compiler):
    source = "#if 0\n__global__ void k(float) {}\n__global__ void j() {}\n#endif\n__global__ void i(int) {}"
    assert str(cm.Module(source, target=compiler).get_kernel("i").signature) == "int"


def test_a_kernel_with_an_unusable_parameter_does_not_disturb_the_others():
    made = cm.Module(
        "__global__ void bad(int& x) {}\n__global__ void good(int x) {}", {"disable_warnings": True}
    )
    assert str(made.get_kernel("good").signature) == "int"
    with pytest.raises(cm.CompileError, match="parameter 1 is the reference"):
        made.get_kernel("bad")


def test_a_bad_name_expression_is_named(compiler):
    with pytest.raises(cm.CompileError, match=r"name_expressions \['nope<int>'\]"):
        cm.Module("__global__ void k() {}", name_expressions=["nope<int>"], target=compiler)


@pytest.mark.parametrize("start", ["", "#include <cuda/std/cstdint>"], ids=["plain", "precompiled"])
def test_an_error_shows_the_users_line_and_none_of_ours(compiler, start):
    with pytest.raises(cm.CompileError) as caught:
        cm.Module(f"{start}\n__global__ void k() {{\n  oops();\n}}", {"name": "mine.cu"}, target=compiler)
    assert caught.type is cm.CompileError
    caught.match(r"mine\.cu[(:]3\b.*oops")
    assert "cuda_mdspan" not in str(caught.value)


def test_an_unclosed_brace_is_the_users_error(compiler):
    with pytest.raises(cm.CompileError, match=r"expected .*\}") as caught:
        cm.Module("namespace n {\n__global__ void k() {}", target=compiler)
    assert "cuda_mdspan" not in str(caught.value)


def test_an_error_follows_the_users_line_directives(compiler):
    with pytest.raises(cm.CompileError, match=r"second\.in[(:]20\b"):
        cm.Module(
            '#line 9 "first.in"\n#line 20 "second.in"\n__global__ void k() { oops(); }', target=compiler
        )


def test_preprocessed_source_compiles():
    source = '# 1 "a.h" 1\n# 2 "kernel.cu" 2\n__global__ void k(short) {}'
    assert str(cm.Module(source).get_kernel("k").signature) == "short"


@pytest.mark.parametrize("start", ["", "#include <cuda/std/cstdint>"], ids=["plain", "precompiled"])
def test_a_warning_reaches_the_caller_after_a_cache_hit_too(start):
    for _ in range(2):
        with pytest.warns(cm.CompileWarning, match=r'kernel\.cu\(2\): warning .*"unused"') as caught:
            cm.Module(f"{start}\n__global__ void k() {{ int unused; }}")
        assert [warning.filename for warning in caught] == [__file__]


def test_an_instantiation_does_not_repeat_a_warning():
    with pytest.warns(cm.CompileWarning):
        made = cm.Module("__global__ void k() { int unused; }\ntemplate <class T> __global__ void t(T) {}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made.get_kernel("t<int>")
    assert not caught


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("#include <cupy/absent.cuh>", "include <cuda/std/complex>"),
        ("#include <span>", "<cuda/std/...>"),
        ("#include <vector>", "#ifndef __CUDACC_RTC__"),
        ("texture<float, 2> image;", "cudaTextureObject_t"),
        ("__global__ void k(__half x) {}", "Include <cuda_fp16.h>"),
        ("__global__ void k(cuda_mdspan::view<float, 1> x) {}", "add #include <cuda_mdspan/mdspan.cuh>"),
    ],
)
def test_a_common_mistake_gets_a_hint(source, hint):
    with pytest.raises(cm.CompileError) as caught:
        cm.Module(source)
    assert hint in str(caught.value)


def test_the_half_header_needs_no_flags():
    kernel = cm.Module("#include <cuda_fp16.h>\n__global__ void k(__half x) {}").get_kernel("k")
    assert kernel.pack(1.5) == (struct.pack("e", 1.5),)


def test_a_generic_lambda_compiles():
    source = "__global__ void k(int* out) { [&](auto value) { *out = value; }(1); }"
    assert str(cm.Module(source).get_kernel("k").signature) == "int*"


CLASHING = ["T", "N", "M", "P", "size", "value", "type", "tag", "names", "detail"]


def test_the_sources_macros_do_not_reach_our_code(compiler):
    macros = "".join(f"#define {name} 3\n" for name in CLASHING)
    made = cm.Module(macros + "template <class U> __global__ void k(U* x, U a) {}", target=compiler)
    assert str(made.get_kernel("k").specialize(np.zeros(1), 1).signature) == "double*, double"


def test_macros_in_the_options_reach_the_source_and_not_our_headers(compiler):
    source = "#include <cuda_mdspan/mdspan.cuh>\n__global__ void k(cuda_mdspan::view<T, N + M> x) {}"
    made = cm.Module(source, {"define_macro": [("T", "float"), "N=2", "M"]}, target=compiler)
    assert str(made.get_kernel("k").signature) == "cuda_mdspan::view<float, 3>"


def test_options_may_be_a_dict(target, xp):
    assert run(cm.Module(STORE, {"define_macro": ("VALUE", "7")}, target=target).get_kernel("k"), xp) == 7


def test_options_may_be_cuda_cores():
    options = ProgramOptions(arch="sm_80", std="c++20", define_macro="REAL=double")
    source = "static_assert(__CUDA_ARCH__ == 800 && __cplusplus >= 202002);\n__global__ void k(REAL) {}"
    assert str(cm.Module(source, options).get_kernel("k").signature) == "double"


def test_changing_the_options_afterwards_changes_nothing():
    macros = ["REAL=float"]
    made = cm.Module("template <int> __global__ void k(REAL) {}", {"define_macro": macros})
    macros[0] = "REAL=double"
    assert str(made.get_kernel("k<1>").signature) == "float"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-O3", "must be a sequence of flags, a cuda.core.ProgramOptions or a dict"),
        ({"fast": True}, "has no field 'fast'"),
        ({"link_time_optimization": True}, "no code that can be launched"),
        ({"name": 3}, "name must be a str"),
        ({"include_path": [3]}, "include_path must be"),
        ({"arch": "sm_1"}, "arch"),
        ({"define_macro": [("A", 1)]}, "define_macro"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(cm.Error, match=message):
        cm.Module("__global__ void k() {}", options)


@pytest.mark.parametrize(
    ("source", "message"),
    [(b"", "must be a str"), ("kernels/blur.cu", "from_file"), ("\n\0", r"kernel\.cu\(2\): the character")],
)
def test_what_is_no_source_is_refused(source, message):
    with pytest.raises(cm.Error, match=message):
        cm.Module(source)


def test_the_environment_chooses_the_target(monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_TARGET", "cpu")
    assert (cm.Module("").target, cm.Module("", target="cuda").target) == ("cpu", "cuda")


@pytest.mark.parametrize("variable", ["CUDA_MDSPAN_TARGET", "CUDA_MDSPAN_CHECK_BOUNDS"])
def test_a_bad_setting_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "maybe")
    with pytest.raises(cm.ArgumentError, match=f"{variable}.*'maybe'"):
        cm.Module("")


SAVED = "// Größe\n#define REAL \\\n  double\n__global__ void k(REAL) {}\nstatic_assert(__LINE__ == 5);"


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-8", "\r"),
        ("utf-16", "\r\n"),
        ("utf-32", "\n"),
        ("cp1252", "\r\n"),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "k.cu"
    path.write_bytes(SAVED.replace("\n", newline).encode(encoding))
    assert str(cm.Module.from_file(path).get_kernel("k").signature) == "double"


ODD_FOLDERS = ["two words", "größe 核", "it's $(odd); 100%", 'a "quoted" back\\slash', "PCH error"]


@pytest.mark.parametrize("folder", ODD_FOLDERS)
def test_a_files_includes_are_found_beside_it(tmp_path, compiler, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "real.h").write_text("using real = double;")
    (tmp_path / folder / "k.cu").write_text('#include "real.h"\n__global__ void k(real) {}')
    made = cm.Module.from_file(tmp_path / folder / "k.cu", target=compiler)
    assert str(made.get_kernel("k").signature) == "double"
    with pytest.raises(cm.CompileError, match="has no kernel 'missing'"):
        made.get_kernel("missing")


@pytest.mark.parametrize("folder", ODD_FOLDERS)
def test_an_error_in_a_file_shows_its_path(tmp_path, folder):
    path = tmp_path / folder / "k.cu"
    path.parent.mkdir()
    path.write_text("\n__global__ void k() { oops(); }")
    with pytest.raises(cm.CompileError) as caught:
        cm.Module.from_file(path)
    assert f"{path}(2): error" in str(caught.value)


def test_a_header_that_changes_under_a_module_is_refused(tmp_path, compiler):
    header = tmp_path / "real.h"
    header.write_text("using real = float;")
    source = '#include "real.h"\n#define K(name) extern "C" __global__ void name(real* x) {}\nK(k)'
    made = cm.Module(source, {"include_path": tmp_path}, target=compiler)
    header.write_text("using real = double;")
    with pytest.raises(cm.CompileError, match=r"real\.h has changed"):
        made.get_kernel("k")


def test_without_a_gpu_a_kernel_packs_and_a_launch_says_what_is_missing():
    script = """
import cuda_mdspan as cm
kernel = cm.Module("__global__ void k(int) {}", {"arch": "sm_90"}).get_kernel("k")
print(cm.gpu_available(), kernel.pack(65)[0].hex())
for _ in range(2):
    try:
        kernel[1, 1](65)
    except cm.LaunchError as error:
        print(error)
"""
    settings = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True, timeout=120)
    assert output.startswith("False 41000000\n")
    assert output.count("This needs a GPU, but") == output.count("target='cpu'") == 2


@pytest.mark.gpu
def test_attributes_and_occupancy_are_cuda_cores():
    kernel = module(NAMED).get_kernel("bounded")
    assert kernel.attributes.max_threads_per_block == 64
    assert kernel.occupancy.max_active_blocks_per_multiprocessor(64, 0) >= 1
    assert int(kernel.handle) != 0


def test_a_cpu_kernel_has_only_the_attributes_that_are_limits():
    kernel = module(NAMED, "cpu").get_kernel("plain")
    assert kernel.attributes.max_threads_per_block == 1024
    with pytest.raises(cm.Error, match="compiled for the CPU target"):
        _ = kernel.attributes.num_regs
    with pytest.raises(cm.Error, match="compiled for the CPU target"):
        _ = kernel.occupancy


SHADOWING = """
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;
__global__ void norm(int* out) { *out = 1; }
__global__ void max(int* out) { *out = 2; }
extern "C" __global__ void transform(int* out) { *out = 3; }
__global__ void exp(int* out) { *out = 4; }
template <class T> __device__ T twice(T x) { return 2 * x; }
__global__ void twice(int* out) { *out = 5; }
template <class T> __global__ void min(T* out) { *out = 6; }
template <class T> __global__ void for_each_index(T* out) { *out = 7; }
"""
SHADOWING_NAMES = ["norm", "max", "transform", "exp", "twice", "min", "for_each_index"]


@pytest.mark.parametrize(("expected", "name"), [*enumerate(SHADOWING_NAMES, 1)])
def test_a_kernel_may_share_its_name_with_other_functions(target, xp, name, expected):
    assert run(module(SHADOWING, target).get_kernel(name), xp) == expected


@pytest.mark.parametrize("name", SHADOWING_NAMES)
def test_such_a_kernel_is_found_without_a_gpu(name):
    assert str(module(SHADOWING).get_kernel(name).specialize(np.zeros(1, "int32")).signature) == "int*"


def many_parameters(count):
    parameters = ", ".join(f"int a{at}" for at in range(count))
    return f"__global__ void k(int* out, {parameters}) {{ *out = a1 + a{count - 1}; }}"


def test_a_kernel_may_have_more_parameters_than_templates_may_be_deep(target, xp):
    out = xp.zeros(1, "int32")
    module(many_parameters(1000), target).get_kernel("k")[1, 1](out, *range(1000))
    assert to_numpy(out)[0] == 1000


def test_so_may_a_template():
    kernel = cm.Module("template <class T> " + many_parameters(300).replace("int*", "T*")).get_kernel("k")
    assert kernel.pack(np.zeros(1), *range(300))[-1] == struct.pack("i", 299)


@pytest.mark.parametrize("start", ["", "template <class T = int> "])
def test_a_kernel_with_too_many_parameters_is_refused_alone(compiler, start):
    made = cm.Module(start + many_parameters(1024) + "__global__ void j(short) {}", target=compiler)
    with pytest.raises(cm.CompileError, match=r"k\(\) has more parameters than the limit of 1024"):
        made.get_kernel("k")
    assert str(made.get_kernel("j").signature) == "short"


def test_code_may_have_more_sections_than_an_elf_header_can_count(unchecked):
    """Thousands of kernels would do as well, but take a minute. Ours come after these empty ones."""
    source = 'asm(".macro empty; .section .text.e\\\\@; .endm; .rept 66000; empty; .endr; .text");'
    source += "__device__ int last = 7; __global__ void k(int* out) { *out = last; }"
    made, out = cm.Module(source, target="cpu"), np.zeros(1, "int32")
    made.get_kernel("k")[1, 1](out)
    assert (out[0], made.get_global("last")) == (7, 7)


@pytest.mark.parametrize("arch", ["sm_75", pytest.param("sm_120", marks=needs_cuda(12, 8))])
def test_signatures_are_read_for_the_oldest_and_newest_architectures(arch):
    made = cm.Module("__global__ void j() {}\n__global__ void k(short, const float*) {}", {"arch": arch})
    assert [str(made.get_kernel(name).signature) for name in "jk"] == ["", "short, const float*"]


TEMPLATES = """
template <bool Flag, class T = int> __global__ void flagged(T* out) {}
template <class T> __global__ void two(T* out) {}
template <class T> __global__ void two(T* out, T value) {}
"""


@pytest.mark.parametrize(
    ("name", "cause", "mended"),
    [
        ("flagged<True>", "write true for True", "flagged<true>"),
        ("flagged<true, float32>", "write float for float32", "flagged<true, float>"),
        ("flagged<true, real>", "The compiler said: .*real", "flagged<true, double>"),
    ],
)
def test_a_bad_template_argument_is_named(compiler, name, cause, mended):
    with pytest.raises(cm.CompileError, match=cause):
        module(TEMPLATES, compiler).get_kernel(name)
    assert module(TEMPLATES, compiler).get_kernel(mended).name == mended


@pytest.mark.parametrize("name", ["two", "two<int>"])
def test_overloaded_templates_are_called_so(name):
    with pytest.raises(cm.CompileError, match="If it is overloaded, rename one"):
        module(TEMPLATES).get_kernel(name)


def test_an_instruction_of_one_architecture_names_it():
    source = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.raises(cm.CompileError, match="'arch': 'sm_90a'"):
        cm.Module(source, {"arch": "sm_90"})
    assert cm.Module(source, {"arch": "sm_90a"}).get_kernel("k").signature == ()


def test_literals_keep_their_bytes_in_a_file_of_mixed_encodings(tmp_path, compiler):
    (tmp_path / "k.cu").write_bytes(
        b'// Gr\xf6\xdfe\nstatic_assert(sizeof("\xc3\xa9") == 3 && sizeof(R"(\xc3\xa9)") == 3);\n'
        b'static_assert(sizeof("\xe9z1") == 4 && "\xe9z1"[0] == char(0xe9));\n__global__ void k(int) {}'
    )
    assert str(cm.Module.from_file(tmp_path / "k.cu", target=compiler).get_kernel("k").signature) == "int"


def test_a_character_keeps_its_latin_1_byte(tmp_path, compiler):
    text = r"""
    static_assert(1'000 + 'é' + '"' + 'é' == 1'000 + 34 + 2 * char(0xe9));
    __global__ void k(int) {}
    """
    (tmp_path / "k.cu").write_text(text, "latin-1")
    assert str(cm.Module.from_file(tmp_path / "k.cu", target=compiler).get_kernel("k").signature) == "int"


def test_a_name_in_latin_1_is_refused(tmp_path, compiler):
    (tmp_path / "k.cu").write_text("__global__ void größe(short) {}", "latin-1")
    with pytest.raises(cm.CompileError, match=r"(?s)k\.cu did not compile.*k\.cu[(:]1\b"):
        cm.Module.from_file(tmp_path / "k.cu", target=compiler)


def test_a_file_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "k.cu").write_bytes("int x;".encode("utf-16")[:-1])
    with pytest.raises(cm.CompileError, match=r"k\.cu\(1\): error: unrecognized token"):
        cm.Module.from_file(tmp_path / "k.cu")


@pytest.mark.parametrize("include", ['#include "real.h"', '#define NAME "real.h"\n#include NAME'])
def test_a_strings_later_compiles_stay_in_its_directory(tmp_path, monkeypatch, compiler, include):
    for real in ("float", "short"):
        (tmp_path / real).mkdir()
        (tmp_path / real / "real.h").write_text(f"using real = {real};")
    monkeypatch.chdir(tmp_path / "float")
    made = cm.Module(f"{include}\ntemplate <int> __global__ void k(real) {{}}", target=compiler)
    monkeypatch.chdir(tmp_path / "short")
    assert str(made.get_kernel("k<1>").signature) == "float"


@pytest.mark.gpu
def test_code_for_another_architecture_says_so_and_the_advice_works(cupy):
    arch = "sm_80" if cupy.cuda.Device().compute_capability.startswith("9") else "sm_90"
    options = {"define_macro": "VALUE=7"}
    with pytest.raises(cm.LaunchError, match=f"(?s)Code for {arch} .*Leave `arch` out"):
        run(cm.Module(STORE, options | {"arch": arch}).get_kernel("k"), cupy)
    assert run(cm.Module(STORE, options).get_kernel("k"), cupy) == 7
