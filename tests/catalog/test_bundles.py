"""A bundle runs what it holds with no compiler, and compiles the rest from the source inside."""

import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import stand_in
from variant_kernels import LARGE, PREAMBLE, ran_variant

import cuda_mdspan as cm
from cuda_mdspan.__main__ import main
from cuda_mdspan._catalog import shipped
from cuda_mdspan._compile import bundle, toolkit

FILES = {
    "include/lib/pair.h": '#include "../../common.h"\nstruct Pair { real a; short b; };',
    "common.h": "using real = REAL;\nenum class Mode { plain, doubled };",
    "src/kernels.cu": PREAMBLE
    + """
#include <lib/pair.h>
__constant__ Pair offset;
__global__ void add(Pair pair, Mode mode, real* out) {
  *out = (pair.a + pair.b + offset.a) * (mode == Mode::doubled ? 2 : 1);
}
__global__ void twice(shaped<const float, 'm', 'n'> x, shaped<float, 'm', 'n'> y) {
  EACH(at, x.extent(0) * x.extent(1)) {
    const auto i = at / x.extent(1), j = at % x.extent(1);
    y(i, j) = 2 * x(i, j) + is_variant / 2.f;
  }
}
template <class T, int Step = 3>
__global__ void ramp(view<T, 1> y) { EACH(at, y.extent(0)) y(at) = at * Step; }
""",
}
X = np.arange(1024, dtype=np.float32).reshape(32, 32)
SMALL = "__global__ void k(int* out) { *out = 7; }"


def write_project(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Its project is gone, so nothing can come from there."""
    project, path = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("saved") / "kernels.zip"
    write_project(project)
    flags = ["-DREAL=float", f"-I{project}/include", "-I/no/such/folder"]
    module = cm.Module.from_file(project / "src/kernels.cu", flags, target="cuda")
    module.set_global("offset", {"a": 100, "b": 0})
    module.get_kernel("ramp").specialize(np.zeros(2, np.int32))
    module.get_kernel("twice")[LARGE].specialize(X.copy(), cm.output())
    module.save(path)
    shutil.rmtree(project)
    return path


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    path = tmp_path_factory.mktemp("small") / "small.zip"
    cm.Module(SMALL, target="cuda").save(path, ["sm_80", "sm_90a"])
    return path


@pytest.fixture
def compiles(caplog):
    """Lists what has been compiled, or taken from the cache."""
    caplog.set_level(logging.INFO, "cuda_mdspan")
    return lambda: [each for each in caplog.messages if each.startswith(("compiled", "cache hit"))]


def use_all(module):
    """What needs no GPU."""
    assert module.kernels == ["add", "ramp", "twice"]
    add = module.get_kernel("add", shapes={"out": "1"})
    assert add.signature.declaration == "Pair pair, Mode mode, float* out"
    pair, mode, _ = add.pack(out=np.zeros(1, np.float32), mode="doubled", pair={"a": 1, "b": 2})
    assert (pair[:6], mode) == (np.float32(1).tobytes() + np.int16(2).tobytes(), np.int32(1).tobytes())
    with pytest.raises(cm.ArgumentError, match=r"pair\.b"):
        add.pack({"a": 1, "b": 0.5}, "plain", np.zeros(1, np.float32))
    module.set_global("offset", {"a": 100, "b": 1})
    assert module.get_kernel("ramp").specialize(y=np.zeros(2, np.int32)).name == "ramp<int>"
    assert module.get_kernel("ramp<int>").signature[0].element_type == "int"
    twice = module.get_kernel("twice")
    assert twice[LARGE].specialize(X.copy(), cm.output()) is not twice
    assert twice[LARGE].specialize(X.T, cm.output()) is twice


def test_what_it_holds_takes_no_compile(saved, compiles):
    use_all(cm.Module.load(saved))
    assert not compiles()


def test_nvrtc_is_not_even_loaded(saved):
    script = f"""
import numpy as np, cuda_mdspan as cm
cm.Module.load({str(saved)!r}).get_kernel("ramp").pack(np.zeros(2, np.int32))
assert "libnvrtc" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"CUDA_MDSPAN_CACHE": "0"})


def test_its_kernels_run(saved, target, xp, compiles):
    module, out, y = cm.Module.load(saved, target=target), xp.zeros(1, np.float32), xp.zeros(3, np.int32)
    module.get_kernel("add")[1, 1]({"a": 1, "b": 2}, "doubled", out)
    module.get_kernel("ramp").grid_stride()(y)
    assert (out.tolist(), y.tolist()) == ([206], [0, 3, 6])
    x, twice = xp.asarray(X), module.get_kernel("twice")[LARGE]
    assert ran_variant(x, twice(x, cm.output())) == (target == "cuda")
    assert not ran_variant(x.T, twice(x.T, cm.output()))
    assert bool(compiles()) == (target == "cpu")


def test_what_it_lacks_is_compiled_from_its_source_and_headers(saved, compiles):
    ramp = cm.Module.load(saved).get_kernel("ramp")
    assert ramp.specialize(np.zeros(2, np.int8)).signature[0].element_type == "signed char"
    assert compiles()


def test_it_makes_new_variants_only_when_told_to(saved):
    for level, x, gets_one in (("layout", X.T, True), (False, X.copy(), False)):
        twice = cm.Module.load(saved, specialize=level).get_kernel("twice")
        assert (twice[LARGE].specialize(x, cm.output()) is not twice) == gets_one


def test_a_loaded_module_is_pickled_and_saved_with_all_its_code(saved, tmp_path, compiles):
    cm.Module.load(saved).save(tmp_path / "again.zip")
    before = compiles()
    use_all(cm.Module.load(tmp_path / "again.zip"))
    pickled = pickle.dumps(cm.Module.load(tmp_path / "again.zip"))
    (tmp_path / "again.zip").unlink()
    use_all(pickle.loads(pickled))
    assert compiles() == before


@pytest.mark.parametrize("reason", ["release", "cuda", "bounds"])
def test_code_that_will_not_do_is_compiled_again(small, reason, monkeypatch, compiles):
    if reason == "release":
        monkeypatch.setattr(shipped, "release", lambda: "another")
    if reason == "cuda":
        monkeypatch.setattr(toolkit, "BINDINGS_MAJOR", toolkit.cuda_major() - 1)
    assert str(cm.Module.load(small, check_bounds=reason == "bounds").get_kernel("k").signature) == "int*"
    assert compiles()


@pytest.mark.stand_in
def test_a_source_that_needs_a_special_architecture_is_compiled_again_for_that(tmp_path, monkeypatch):
    source = "#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error\n#endif\n" + SMALL
    cm.Module(source, ["-arch=sm_90a"]).save(tmp_path / "k.zip")
    monkeypatch.setattr(shipped, "release", lambda: "another")
    cm.Module.load(tmp_path / "k.zip").get_kernel("k")[1, 1](stand_in.DeviceArray(dtype=np.int32))
    assert len(stand_in.launches()) == 1


def test_the_compilers_warnings_are_shown_once_and_to_the_author_alone(tmp_path):
    with pytest.warns(cm.CompileWarning, match="never referenced"):
        module = cm.Module("__global__ void k() { int unused; }")
    module.save(tmp_path / "k.zip")  # Any other would be an error.
    assert cm.Module.load(tmp_path / "k.zip").kernels == ["k"]


def test_new_variants_are_never_mixed_with_code_from_other_headers(small, monkeypatch, compiles):
    monkeypatch.setattr(shipped, "cccl_version", lambda: "3.99.0")
    cm.Module.load(small)
    assert not compiles()
    cm.Module.load(small, specialize="layout")
    assert compiles()


@pytest.mark.stand_in
@pytest.mark.parametrize(("second", "is_held"), [((8, 6), True), ((7, 5), False)])
def test_each_device_gets_the_code_that_runs_on_it(small, second, is_held, compiles):
    for name, number in zip(("MAJOR", "MINOR"), second, strict=True):
        stand_in.set_attribute(1, f"COMPUTE_CAPABILITY_{name}", number)
    k = cm.Module.load(small).get_kernel("k")[1, 1]
    k(stand_in.DeviceArray(device=0, dtype=np.int32))
    assert not compiles()
    k(stand_in.DeviceArray(device=1, dtype=np.int32))
    first, other = stand_in.launches()
    assert first.library != other.library
    assert bool(compiles()) != is_held


def test_linked_code_and_the_options_travel(tmp_path, target, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "first.h").write_text("#define FIRST 100")
    (tmp_path / "callee.cu").write_text("__device__ int f() { return FIRST + N; }")
    source = "__device__ int f();\n__global__ void k(int* out) { *out = f(); }"
    options = {"define_macro": ("N", "5"), "pre_include": "first.h"}
    cm.Module(source, options, link=["callee.cu"], target="cuda", track_writes=False).save("k.zip")
    for name in ("first.h", "callee.cu"):
        os.remove(name)
    module = cm.Module.load("k.zip", target=target, check_bounds=False)
    assert module.get_kernel("k")[1, 1](cm.output(1, fill=np.zeros(1, np.int32)))[0] == 105
    assert module._description.settings.track_writes is False


def test_the_same_input_gives_the_same_bytes_wherever_it_lies(tmp_path):
    source = (
        "#include <lib/pair.h>\nstatic __device__ Pair p;\ntemplate <int> __global__ void k() { p.a = 1; }"
    )
    for seed in "12":
        write_project(tmp_path / seed)
        (tmp_path / seed / "src/k.cu").write_text(source)
        command = ["build", "src/k.cu", "--arch", "sm_80", "-Iinclude", "-D", "REAL=double", "-o", "k.zip"]
        settings = os.environ | {"PYTHONHASHSEED": seed, "CUDA_MDSPAN_CACHE": "0"}
        subprocess.run(
            [sys.executable, "-m", "cuda_mdspan", *command], cwd=tmp_path / seed, env=settings, check=True
        )
    assert (tmp_path / "1/k.zip").read_bytes() == (tmp_path / "2/k.zip").read_bytes()


def test_the_command_includes_instantiations_and_says_what_is_wrong(tmp_path, monkeypatch, compiles):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cu").write_text(
        "template <class T, class U> __global__ void k(T* a, U* b) requires true {}"
    )
    main(["build", "k.cu", "--arch", "sm_90", "-o", "k.zip", "--kernel", "k<float,int>", "-std=c++20"])
    before = compiles()
    k = cm.Module.load("k.zip").get_kernel("k")
    assert k.specialize(np.zeros(1, np.float32), np.zeros(1, np.int32)).name == "k<float, int>"
    assert compiles() == before
    with pytest.raises(SystemExit, match="cannot compile for the architecture sm_99"):
        main(["build", "k.cu", "--arch", "sm_90", "sm_99", "-o", "other.zip", "-std=c++20"])
    assert sorted(os.listdir()) == ["k.cu", "k.zip"]


def test_a_failed_write_leaves_the_old_file(small, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    module, path = cm.Module.load(small), tmp_path / "old.zip"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        module.save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["old.zip"], b"old")


@pytest.mark.parametrize("arch", [[], "compute_80", ["sm_90", "../x"], 90])
def test_arch_lists_real_architectures(small, tmp_path, arch):
    with pytest.raises(cm.ArgumentError, match="arch must list architectures"):
        cm.Module.load(small).save(tmp_path / "k.zip", arch)


def test_a_header_that_cannot_travel_or_has_changed_is_refused(tmp_path):
    (header := tmp_path / "a.h").write_text("")
    with pytest.raises(cm.CompileError, match=r"a\.h would not be found in the bundle"):
        cm.Module(f'#include "{header}"').save(tmp_path / "k.zip")
    module = cm.Module("#include <a.h>", [f"-I{tmp_path}"])
    header.write_text("// edited")
    with pytest.raises(cm.CompileError, match=r"a\.h has changed"):
        module.save(tmp_path / "k.zip")


def test_it_loads_from_a_resource_inside_a_zip(small, tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        archive.write(small, "package/small.zip")
    assert cm.Module.load(zipfile.Path(tmp_path / "package.zip") / "package/small.zip").kernels == ["k"]
    with pytest.raises(cm.ArgumentError, match="not bytes"):
        cm.Module.load(small.read_bytes())


def test_any_cut_or_changed_byte_is_refused(small, tmp_path):
    data, path = small.read_bytes(), tmp_path / "bad.zip"
    for at in [*range(0, len(data), 41), len(data) - 1]:
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(cm.Error, match=r"bad\.zip (is not a bundle|holds more than)"):
                cm.Module.load(path)


def rewrite(small, path, change):
    """Change its entries or its fields, and seal it again."""
    with zipfile.ZipFile(small) as old:
        parts = SimpleNamespace(entries={name: old.read(name) for name in old.namelist()})
    parts.fields = json.loads(parts.entries.pop("bundle.json"))
    change(parts)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        new.comment = bytes(64)
        for name, data in {**parts.entries, "bundle.json": json.dumps(parts.fields)}.items():
            new.writestr(name, data)
    body = path.read_bytes()[:-64]
    path.write_bytes(body + bundle._seal(body))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: it.fields.update(version=2), "has format 2.*Upgrade"),
        (lambda it: it.fields.pop("inputs"), "is not a bundle"),
        (lambda it: it.entries.update({"headers/../../evil.h": ""}), "has the path .* leads outside"),
        (lambda it: it.entries.update({"headers//tmp/evil.h": ""}), "has the path .* leads outside"),
        (lambda it: it.fields["inputs"][0].update(folder="./../evil"), "has the path .* leads outside"),
        (lambda it: it.fields["inputs"][0].update(folder="evil/../.."), "has the path .* leads outside"),
        (lambda it: it.entries.update(padding=bytes(2 << 20)), "holds more than 1 MiB"),
    ],
)
def test_a_bundle_that_breaks_a_rule_is_refused(small, tmp_path, monkeypatch, change, message):
    rewrite(small, tmp_path / "bad.zip", change)
    monkeypatch.setattr(bundle, "MAX_BYTES", 1 << 20)
    with pytest.raises(cm.Error, match=rf"bad\.zip {message}"):
        cm.Module.load(tmp_path / "bad.zip", lazy=True)


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.zip", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(cm.Error, match=r"huge\.zip holds more than 512 MiB"):
        cm.Module.load(tmp_path / "huge.zip")
