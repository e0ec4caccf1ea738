"""The code in the README and the manual runs, and their links lead somewhere.

A page's Python is one script. A block that starts with `# Needs a GPU` or `# Needs a Hopper GPU` is left out
where there is none. A `text` block right after a Python block is what that prints.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cuda.core import Device

import cuda_mdspan as cm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# numba-cuda imports a name that NumPy has dropped.
FOR_NUMBA = "import numpy; numpy.row_stack = numpy.vstack"


def read(page):
    return page.read_text("utf-8")


def python_blocks(page):
    return [block for block in FENCE.finditer(read(page)) if block[1] in ("python", "py")]


def suits(code, target):
    if code.startswith("# Needs a Hopper GPU"):
        return target == "cuda" and Device().compute_capability >= (9, 0)
    return target == "cuda" or not code.startswith("# Needs a GPU")


def missing_libraries(code, target):
    """The manual imports CuPy only for the GPU."""
    imported = set(re.findall(r"^\s*(?:import|from) (cupy|jax|numba|torch)\b", code, re.MULTILINE))
    needed = imported if target == "cuda" else imported - {"cupy"}
    return sorted(name for name in needed if not importlib.util.find_spec(name))


def script(blocks):
    """Every other line is blank, so that a traceback gives the page's line numbers."""
    code = FOR_NUMBA if any("numba" in block[2] for block in blocks) else ""
    for block in blocks:
        code += "\n" * (block.string.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def shown_output(block):
    """Without its last full stop, before which the CPU target gives a source line."""
    found = FENCE.match(block.string, block.end() + len("\n\n"))
    return " ".join(found[2].split()).removesuffix(".") if found and found[1] == "text" else ""


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.no_memcheck
@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, target, tmp_path):
    blocks, missing = [], []
    for block in python_blocks(page):
        if suits(block[2], target):
            if missing := missing_libraries(block[2], target):
                break
            blocks.append(block)
    if blocks:
        file = tmp_path / f"{page.stem}_md.py"
        file.write_text(script(blocks), "utf-8")
        done = subprocess.run(
            [sys.executable, file],
            cwd=tmp_path,
            env=os.environ | {"CUDA_MDSPAN_TARGET": target},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "CompileWarning" not in done.stderr
        for block in blocks:
            assert shown_output(block) in " ".join(done.stdout.split())
    if missing or not blocks:
        pytest.skip(f"{len(blocks)} blocks ran, and the next needs {', '.join(missing) or 'a GPU'}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_python_or_a_command_or_text(page):
    assert {language for language, _ in FENCE.findall(read(page))} <= {"python", "py", "sh", "text"}
    for block in python_blocks(page):  # Those for the GPU too, where they cannot run.
        compile(block[2], page.name, "exec")


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", read(page)))
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!\w+:)([^)\s"]+)', prose):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", read(PAGES[0]))) >= {page.name for page in PAGES[1:]}


def test_the_api_page_has_every_public_name():
    kinds = cm.Module, cm.Kernel, cm.Graph, cm.Texture
    members = [name for kind in kinds for name in dir(kind) if name[0] != "_"]
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", read(ROOT / "docs/api.md")))))
    assert not {*cm.__all__, *members} - documented


def test_the_reference_has_every_public_name():
    entries = re.findall(r"(?m)^\.\. \w+:: (\w+)", read(ROOT / "docs/reference.rst"))
    assert sorted(entries) == sorted(["cuda_mdspan", *cm.__all__])


def test_the_api_page_has_every_environment_variable():
    sources = [*Path(cm.__file__).parent.rglob("*.py"), *ROOT.glob("cuda_mdspan/**/*.pxi")]
    used = {name for source in sources for name in re.findall(r'"(CUDA_MDSPAN_[A-Z_]+)"', read(source))}
    assert "CUDA_MDSPAN_TARGET" in used
    assert not used - set(re.findall(r"CUDA_MDSPAN_\w+", read(ROOT / "docs/api.md")))
