"""The disk cache and precompiled headers never give stale code, and never do worse than cost a compile."""

import logging
import os
import re
import stat
import subprocess
import sys
import tempfile
import time

import pytest
from support import needs_cuda

import cuda_mdspan as cm
from cuda_mdspan._compile import cache
from cuda_mdspan._targets.cpu import build
from cuda_mdspan._targets.gpu import nvrtc

PLAIN = "__global__ void k(float) {}"
INCLUDING = '#include "real.h"\n__global__ void k(real) {}'
PRECOMPILED = "#include <cuda/std/cstdint>\n"
SHOW = """
import logging, sys, cuda_mdspan as cm
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
def show(source, **settings):
    print("signature:", cm.Module(source, **settings).get_kernel("k").signature)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, and an empty working directory."""
    monkeypatch.setenv("CUDA_MDSPAN_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "cache"


@pytest.fixture(params=["cuda", "cpu"])
def compiler(request, unchecked):
    """A target for tests that only compile, which needs no GPU."""
    return request.param


@pytest.fixture
def compiles(caplog):
    """Counts the compiles since it was last called."""
    caplog.set_level(logging.INFO, "cuda_mdspan")

    def count():
        found = sum(message.startswith("compiled") for message in caplog.messages)
        caplog.clear()
        return found

    return count


def signature(source, options=None, target="cuda"):
    return str(cm.Module(source, options, target=target).get_kernel("k").signature)


def write(path, text):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def entries(folder):
    return [path for path in (folder / "programs").rglob("*") if path.is_file()]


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


def test_compiles_and_hits_are_logged(caplog):
    caplog.set_level(logging.INFO, "cuda_mdspan")
    assert signature(PLAIN, {"arch": "sm_90"}) == signature(PLAIN, {"arch": "sm_90"}) == "float"
    assert caplog.messages[0].startswith("compiled kernel.cu for sm_90 in ")
    assert caplog.messages[1:] == ["cache hit: kernel.cu for sm_90"]


def test_all_plain_kernels_take_one_compile(compiles):
    made = cm.Module("".join(f"namespace n{n} {{ __global__ void k(int) {{}} }}" for n in range(10)))
    assert {str(made.get_kernel(f"n{n}::k").signature) for n in range(10)} == {"int"}
    assert compiles() == 1


def test_a_kernel_that_is_at_fault_does_not_cost_the_others_a_compile_each(compiles):
    names = [f"k{number}" for number in range(10)]
    source = "#define K(name) __global__ void name(int) {}\n" + " ".join(f"K({name})" for name in names)
    made = cm.Module(f"{source} K(norm)")
    assert {str(made.get_kernel(name).signature) for name in names} == {"int"}
    assert compiles() <= 3


def test_a_second_process_runs_no_compiler(compiler):
    # The dropped kernel and the const elements are each tried first, and rejected by the compiler.
    source = "#if 0\n__global__ void j() {}\n#endif\ntemplate <class T> __global__ void k(T* x) { *x = 1; }"
    script = f"""
kernel = cm.Module({source!r}, target={compiler!r}).get_kernel("k")
print(kernel.specialize(bytearray(1)).signature)
try:
    kernel.specialize(bytes(1))
except cm.ArgumentError:
    print("refused")
"""
    first, second = (finish(start(script)) for _ in range(2))
    assert "compiled" in first
    assert [line for line in second.splitlines() if "cache hit" not in line] == ["unsigned char*", "refused"]


def test_options_and_the_architecture_are_part_of_the_key():
    source = "#if __CUDA_ARCH__ == 800\n#define REAL int\n#endif\n__global__ void k(REAL) {}"
    assert signature(source, {"arch": "sm_90", "define_macro": "REAL=float"}) == "float"
    assert signature(source, {"arch": "sm_90", "define_macro": "REAL=double"}) == "double"
    assert signature(source, {"arch": "sm_80"}) == "int"


def test_our_version_is_part_of_the_key(compiles, monkeypatch):
    signature(PLAIN)
    monkeypatch.setattr(cache, "__version__", "0.0.0")
    signature(PLAIN)
    assert compiles() == 2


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


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b"cache 2", b"cache 1", 1),
    ],
    ids=["emptied", "cut short", "one bit", "another format"],
)
def test_an_unusable_entry_is_compiled_again_and_replaced(folder, compiles, damage):
    signature(PLAIN)
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert signature(PLAIN) == signature(PLAIN) == "float"
    assert compiles() == 2


def test_an_entry_under_another_key_is_not_used(folder):
    signature(PLAIN)
    (first,) = entries(folder)
    signature("__global__ void k(int) {}")
    (second,) = set(entries(folder)) - {first}
    first.write_bytes(second.read_bytes())
    assert signature(PLAIN) == "float"


def test_a_cache_that_cannot_be_made_only_costs_time(folder, compiler):
    folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="cannot be made"):
        assert signature(PLAIN, {"lineinfo": True}, compiler) == "float"


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_cache_is_still_read(folder, compiles):
    signature(PLAIN)
    folders = [path for path in folder.rglob("*") if path.is_dir()]
    for path in folders:
        path.chmod(0o500)
    try:
        with pytest.warns(RuntimeWarning, match=r"programs cannot be written \(Permission denied\)"):
            assert (signature(PLAIN), signature("__global__ void k(int) {}")) == ("float", "int")
        assert compiles() == 2
    finally:
        for path in folders:
            path.chmod(0o700)


@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_full_disk_only_costs_time(room):
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
show({PRECOMPILED + PLAIN!r})
"""
    assert finish(start(script)).endswith("signature: float\n")


@needs_cuda(12, 8)
def test_a_precompiled_header_that_nvrtc_turns_down_is_made_anew():
    script = f"""
from cuda.bindings import nvrtc
from cuda_mdspan._targets.gpu.nvrtc import _precompiled
for number in range(3):
    show({PRECOMPILED + PLAIN!r} + f"// {{number}}")
    print("stored:", len(_precompiled._headers))
    if number == 0:
        nvrtc.nvrtcSetPCHHeapSize(3 << 29)
"""
    lines = [line for line in finish(start(script)).splitlines() if line.startswith("s")]
    assert lines[::2] == ["signature: float"] * 3
    assert lines[1::2] == ["stored: 1", "stored: 0", "stored: 1"]


def test_compiling_needs_no_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert signature(PRECOMPILED + PLAIN) == "float"


def test_nothing_is_left_in_the_temporary_or_working_folder(monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    signature(PRECOMPILED + PLAIN, {"define_macro": "FRESH"})
    assert os.listdir(tmp_path / "tmp") == os.listdir() == []


def test_a_failed_compile_leaves_nothing_for_the_next_to_write():
    with pytest.raises(cm.CompileError):
        signature("oops")
    signature(PLAIN, {"lineinfo": True})
    assert os.listdir() == []


def test_many_processes_share_one_cache(compiles):
    types = ["int", "float", "short", "double"]
    script = f"for name in {types!r}: show('__global__ void k(%s) {{}}' % name)"
    for output in map(finish, [start(script) for _ in range(4)]):
        assert [line[11:] for line in output.splitlines() if line.startswith("signature: ")] == types
    assert [signature(f"__global__ void k({name}) {{}}") for name in types] == types
    assert compiles() == 0


def test_the_cache_is_private(folder):
    signature(PLAIN, {"lineinfo": True})
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())} == {0o700}


def test_a_cache_that_others_can_write_to_is_not_used(folder, compiles):
    signature(PLAIN)
    (folder / "programs").chmod(0o777)
    with pytest.warns(RuntimeWarning, match="Other users can write to"):
        signature(PLAIN)
    assert compiles() == 2


def test_the_cache_stays_within_its_size(folder, monkeypatch):
    signature(PLAIN)
    limit = 3 * entries(folder)[0].stat().st_size
    monkeypatch.setattr(cache, "MAX_BYTES", limit)
    for number in range(6):
        signature(f"{PLAIN} // {number}")
    assert 0 < sum(path.stat().st_size for path in entries(folder)) <= limit


def test_saved_sources_stay_within_their_number(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_SOURCES", 2)
    for number in range(4):
        signature(f"{PLAIN} // {number}", {"lineinfo": True})
    assert len(os.listdir(folder / "sources")) == 2


@pytest.mark.parametrize("off", ["0", "No"])
def test_the_cache_can_be_switched_off(folder, compiles, monkeypatch, off):
    monkeypatch.setenv("CUDA_MDSPAN_CACHE", off)
    assert signature(PLAIN) == signature(PLAIN) == "float"
    assert compiles() == 2
    assert not folder.exists()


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


def warnings_of_two_compiles():
    with pytest.warns(RuntimeWarning) as caught:
        assert (signature(PLAIN, {"lineinfo": True}), signature(PLAIN + "//")) == ("float", "float")
    return [str(each.message) for each in caught]


def test_a_cache_that_cannot_be_made_gives_one_warning_with_the_cause(folder):
    folder.write_text("a file is in the way")
    (message,) = warnings_of_two_compiles()
    assert re.match(rf"{folder}/\w+ cannot be made \(File exists\), so compiled code is not cached", message)


def test_another_users_cache_is_called_that(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    (message,) = warnings_of_two_compiles()
    assert re.match(rf"{folder}/\w+ belongs to another user", message)


def test_a_full_disk_is_named_with_its_folder(folder, tmp_path):
    script = f"""
import resource, tempfile, warnings
tempfile.tempdir = {str(tmp_path)!r}
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
warnings.simplefilter("always")
warnings.showwarning = lambda message, *rest: print("problem:", message)
show({PLAIN!r}), show({PLAIN + "//"!r})
try:
    show({PLAIN!r}, target="cpu")
except cm.CompileError as error:
    print("problem:", error)
"""
    cached, temporary = (line for line in finish(start(script)).splitlines() if line.startswith("problem"))
    assert f"{folder}/programs cannot be written (File too large)" in cached
    assert f"cannot write its temporary files in {tmp_path} (File too large)" in temporary


def test_libraries_under_the_working_directory_are_not_the_users_headers(compiler, monkeypatch):
    monkeypatch.chdir("/")
    assert cm.Module(PRECOMPILED + PLAIN + "// from the root", target=compiler)._headers == []
