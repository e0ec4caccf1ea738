"""Source files as people save them, and the headers beside them."""

import pytest

import cuda_mdspan as cm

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
