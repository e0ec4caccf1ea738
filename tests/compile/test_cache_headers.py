"""No change of a header leaves stale code in the cache or in a precompiled header."""

import os
import time

import pytest
from caching import INCLUDING, PLAIN, PRECOMPILED, finish, signature, start, write

import cuda_mdspan as cm
from cuda_mdspan._targets.cpu import build
from cuda_mdspan._targets.gpu import nvrtc

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("before", ["", PRECOMPILED], ids=["plain", "precompiled"])
def test_an_edited_header_is_compiled_again(compiler, compiles, before):
    write("real.h", '#include "deep/inner.h"')
    for real in ("float", "short"):
        write("deep/inner.h", f"using real = {real};")
        os.utime("deep/inner.h", (0, 0))
        assert signature(before + INCLUDING, target=compiler) == real
    compiles()
    assert signature(before + INCLUDING, target=compiler) == "short"
    assert compiles() == 0


def test_a_users_header_among_the_leading_system_ones_is_not_precompiled():
    for real in ("float", "short"):
        write("mine/real.h", f"using real = {real};")
        source = PRECOMPILED + "#include <real.h>\n__global__ void k(real) {}"
        assert signature(source, {"include_path": "mine"}) == real


def test_an_edited_pre_include_is_compiled_again(compiler):
    for real in ("float", "short"):
        write("real.h", f"using real = {real};")
        options = {"pre_include": os.path.abspath("real.h")}
        assert signature(PRECOMPILED + "__global__ void k(real) {}", options, compiler) == real


def test_a_files_pre_include_is_followed_into_the_working_directory(compiler):
    write("source/k.cu", "__global__ void k(real) {}")
    options = {"pre_include": "real.h", "include_path": "late"}
    for path, real in (("late/real.h", "int"), ("real.h", "float"), ("real.h", "short")):
        write(path, f"using real = {real};")
        made = cm.Module.from_file("source/k.cu", options, target=compiler, check_bounds=False)
        assert str(made.get_kernel("k").signature) == real


@pytest.mark.parametrize("shadow", ["real.h", "early/real.h"])
def test_a_new_header_that_shadows_the_old_one_is_found(compiler, shadow):
    options = {"include_path": ["early", "late"]}
    write("late/real.h", "using real = float;")
    assert signature(INCLUDING, options, compiler) == "float"
    write(shadow, "using real = short;")
    assert signature(INCLUDING, options, compiler) == "short"


def test_a_new_header_that_shadows_a_precompiled_one_is_found():
    source = PRECOMPILED + "__global__ void k(cuda::std::int16_t) {}"
    assert signature(source, {"include_path": "mine"}) == "short"
    write("mine/cuda/std/cstdint", "namespace cuda::std { using int16_t = float; }")
    assert signature(source, {"include_path": "mine"}) == "float"


def test_the_include_path_comes_before_what_the_cpu_target_has_precompiled():
    source = "#ifndef REAL\n#define REAL int\n#endif\n__global__ void k(REAL) {}"

    def found():
        made = cm.Module(source, {"include_path": "mine"}, target="cpu", check_bounds=False)
        return str(made.get_kernel("k").signature)

    assert found() == "int"
    write("mine/time.h", "#include_next <time.h>\n#define REAL float")
    assert found() == "float"


def test_a_string_includes_from_the_current_directory(compiler, monkeypatch):
    for real in ("float", "short"):
        write(f"{real}/real.h", f"using real = {real};")
        monkeypatch.chdir(real)
        assert signature(INCLUDING, target=compiler) == real


@pytest.mark.parametrize("in_header", [False, True])
def test_a_header_that_comes_to_exist_is_noticed(compiler, in_header):
    asking = '#if __has_include("flag.h")\nusing real = short;\n#else\nusing real = float;\n#endif\n'
    write("real.h", asking)
    source = INCLUDING if in_header else asking + "__global__ void k(real) {}"
    assert signature(source, target=compiler) == "float"
    write("flag.h", "")
    assert signature(source, target=compiler) == "short"


@pytest.mark.parametrize("in_header", [False, True])
def test_line_directives_do_not_hide_a_header(in_header):
    lines = '#line 1 "a.in"\n#line 5 "b.in"\n#line 7\n'
    for real in ("float", "short"):
        write("real.h", lines * in_header + f"using real = {real};")
        assert signature(lines * (not in_header) + INCLUDING) == real


@pytest.mark.parametrize(
    "directive",
    [
        '#define NAME "real.h"\n#include NAME',
        '#/**/include/**/"real.h"',
        '#inc\\\nlude "real.h"',
        '%:include "real.h"',
    ],
)
def test_no_way_to_write_an_include_hides_a_header(directive):
    for real in ("float", "short"):
        write("real.h", f"using real = {real};")
        assert signature(f"{directive}\n__global__ void k(real) {{}}") == real


def test_a_compile_that_dies_inside_a_header_leaves_no_stale_code_later():
    write("broken.h", '#include "missing.h"')
    write("empty.h", "")
    script = f"""
try:
    show('#include "broken.h"')
except cm.CompileError:
    pass
for real in ("float", "short"):
    with open("real.h", "w") as file:
        file.write(f'#include "empty.h"\\nusing real = {{real}};')
    show({PRECOMPILED + INCLUDING!r})
"""
    lines = [line for line in finish(start(script)).splitlines() if line.startswith("signature")]
    assert lines == ["signature: float", "signature: short"]


def test_a_rejected_instantiation_is_tried_again_once_its_header_is_mended():
    header = "template <class T> __global__ void k(T) { static_assert(sizeof(T) == %d); }"
    write("k.h", header % 8)
    with pytest.raises(cm.CompileError, match="static assertion"):
        cm.Module('#include "k.h"').get_kernel("k<int>")
    write("k.h", header % 4)
    assert str(cm.Module('#include "k.h"').get_kernel("k<int>").signature) == "int"


@pytest.mark.parametrize("edits", [["short"], ["short", "float"]], ids=["edited", "edited and restored"])
def test_a_header_that_is_edited_during_a_compile_is_compiled_again(compiler, edits, monkeypatch):
    """The editor strikes around the real compiler, on a file system whose clock is an hour behind."""
    owner, name = (nvrtc.Unit, "_run") if compiler == "cuda" else (build.Compiler, "run")
    signature(PLAIN, target=compiler)
    run, now, pending = getattr(owner, name), time.time_ns, list(edits)

    def run_with_edits(*args, **keywords):
        if pending[1:]:
            write("real.h", f"using real = {pending.pop(0)};")
        result = run(*args, **keywords)
        if pending:
            write("real.h", f"using real = {pending.pop()};")
        return result

    write("real.h", "using real = float;")
    monkeypatch.setattr(time, "time_ns", lambda: now() + 3600 * 10**9)
    monkeypatch.setattr(owner, name, run_with_edits)
    assert [signature(INCLUDING, target=compiler) for _ in range(2)] == [edits[-1]] * 2


def test_libraries_under_the_working_directory_are_not_the_users_headers(compiler, monkeypatch):
    monkeypatch.chdir("/")
    assert cm.Module(PRECOMPILED + PLAIN + "// from the root", target=compiler)._description.headers == []
