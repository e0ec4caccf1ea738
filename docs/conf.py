"""The site that `make docs` builds. Its sources are the repository's own pages, with the README in front."""

import re

from sphinx.application import Sphinx

from cuda_mdspan import __version__ as release

project = "cuda-mdspan"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "docs/*.rst"]
exclude_patterns = [".*", "build"]  # Not searched at all.
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 3
default_role = "py:obj"
autodoc_typehints = "none"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False


def add_contents(app: Sphinx, name: str, source: list[str]) -> None:
    """Give the sidebar the pages of the README's table, in its order."""
    if name == root_doc:
        pages = re.findall(r"(?m)^\| [^|]*\((docs/[\w-]+)\.md\)", source[0])
        pages.insert(pages.index("docs/api") + 1, "docs/reference")
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "CHANGELOG", "CONTRIBUTING", "```"])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
