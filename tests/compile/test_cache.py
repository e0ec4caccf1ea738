"""The disk cache and precompiled headers spare compiles, and never do worse than cost one."""

import logging
import os
import re
import stat
import tempfile

import pytest
from caching import PLAIN, PRECOMPILED, finish, signature, start
from support import needs_cuda

import cuda_mdspan as cm
from cuda_mdspan._compile import cache

pytestmark = pytest.mark.usefixtures("folder")


def entries(folder):
    return [path for path in (folder / "programs").rglob("*") if path.is_file()]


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
