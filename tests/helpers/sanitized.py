"""What the sanitizer's tests share."""

import shutil

import cuda_mdspan as cm

HAS_LINES = bool(shutil.which("addr2line"))


def sanitized(source, **settings):
    """Without bounds checks, which take most of a compile, and would come before the sanitizer's."""
    return cm.Module(source, target="cpu", sanitize=True, **{"check_bounds": False} | settings)


def at(source, mark):
    """How a report ends an access on the line that has a comment."""
    (line,) = (number for number, text in enumerate(source.splitlines(), 1) if text.endswith(f"// {mark}"))
    return f" at kernel.cu:{line}" * HAS_LINES
