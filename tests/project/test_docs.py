"""The code in the README and the manual runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cuda_mdspan as cm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text("utf-8")


def script(page, target):
    """The page's Python, with every other line blank, so that a traceback gives the page's line numbers."""
    text, code = read(page), ""
    for block in FENCE.finditer(text):
        if block[1] == "python" and (target == "cuda" or not block[2].startswith("# Needs a GPU")):
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n")) + block[2]
    return code


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if script(page, "cuda")], ids=lambda page: page.name)
def test_the_code_runs(page, target, tmp_path):
    code = script(page, target)
    if not code:
        pytest.skip("all its code needs a GPU")
    if target == "cuda":
        for library in re.findall(r"^\s*(?:import|from) (cupy|jax|numba|torch)\b", code, re.MULTILINE):
            pytest.importorskip(library)
    file = tmp_path / f"{page.stem}_md.py"
    file.write_text(code, "utf-8")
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`]*`", "", FENCE.sub("", read(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file)):
            broken.append(link)
    assert not broken


def test_the_reference_has_every_public_name():
    members = [name for kind in (cm.Module, cm.Kernel, cm.Graph) for name in dir(kind) if name[0] != "_"]
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", read(ROOT / "docs/api.md")))))
    assert not {*cm.__all__, *members} - documented


def test_the_reference_has_every_environment_variable():
    sources = [*Path(cm.__file__).parent.rglob("*.py"), *ROOT.glob("cuda_mdspan/**/*.pxi")]
    used = {name for source in sources for name in re.findall(r'"(CUDA_MDSPAN_[A-Z_]+)"', read(source))}
    assert "CUDA_MDSPAN_TARGET" in used
    assert not used - set(re.findall(r"CUDA_MDSPAN_\w+", read(ROOT / "docs/api.md")))
