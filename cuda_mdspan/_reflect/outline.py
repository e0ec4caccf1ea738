"""What a kernel's PTX says that its variants must respect."""

import re
from typing import NamedTuple

from cuda_mdspan._reflect.habits import function_bodies, only_adds

_DIRECTIVE = re.compile(r"\.(\w+)([\d\s,]*)")
#: The attribute that asks for each directive, where it takes the same numbers.
_ATTRIBUTES = {"maxnreg": "maxnreg", "reqnctapercluster": "cluster_dims"}
_UNDERSTOOD = {*_ATTRIBUTES, "maxntid", "minnctapersm", "explicitcluster"}
_NARROW_LIMIT = "0f4EFA56EA"  # 2.1e9f, in narrow.cuh


class Outline(NamedTuple):
    """The defaults describe a kernel with no attributes and no stack."""

    #: The numbers of each directive, such as ``.maxnreg 32``.
    directives: tuple[tuple[str, str], ...] = ()
    stack_bytes: int = 0
    #: Whether it uses a parameter's address, as `__grid_constant__` allows.
    points_to_parameter: bool = False
    #: Whether some view is left to test at run time if its offsets fit an int.
    tests_offsets: bool = False
    #: Whether it calls `transform`, and `transform_reduce`.
    transforms: bool = False
    reduces: bool = False
    has_barriers: bool = False
    only_adds: bool = False

    def spell_attributes(self) -> str:
        """Spell them in C++. Bounds that the kernel lacks would make ptxas spill, or take more registers."""
        found = dict(self.directives)
        spelled = [f"{word}({found[name]})" for name, word in _ATTRIBUTES.items() if name in found]
        if "maxntid" in found:
            blocks = f", {found['minnctapersm']}" if "minnctapersm" in found else ""
            spelled.append(f"launch_bounds({found['maxntid'].partition(',')[0]}{blocks})")
        return " ".join(f"__attribute__(({each}))" for each in spelled)

    @property
    def thread_bytes(self) -> int:
        """Choose a thread's share of an algorithm's work, or 0 for a kernel whose grid is not ours to size.

        Short blocks leave less of a launch's end idle, and long ones pay for their start and their atomics.
        """
        if not (self.transforms or self.reduces) or "explicitcluster" in dict(self.directives):
            return 0
        return 64 if not self.has_barriers else 512 if self.reduces else 128

    def admits(self, variant: "Outline") -> bool:
        """Tell whether a variant has kept the parameters out of the stack, where they are slow or useless."""
        return variant.stack_bytes <= (0 if self.points_to_parameter else self.stack_bytes)


def read_outline(ptx: str, kernel: str) -> Outline | None:
    """Return None for a directive that is not understood, and where functions are called by address.

    Such an address belongs to one image.
    """
    found = re.search(r"\.entry\s+" + re.escape(kernel) + r"\([^)]*\)([^{]*)", ptx)
    body = function_bodies(ptx).get(kernel)
    if not found or body is None or ".callprototype" in ptx:
        return None
    directives = {name: numbers.strip() for name, numbers in _DIRECTIVE.findall(found[1])}
    has_open_cluster = ("explicitcluster" in directives) != ("reqnctapercluster" in directives)
    if directives.keys() - _UNDERSTOOD or has_open_cluster:
        return None
    stack = re.search(r"__local_depot\d+\[(\d+)\]", body)
    return Outline(
        tuple(directives.items()),
        stack_bytes=int(stack[1]) if stack else 0,
        points_to_parameter="cvta.param" in body,
        tests_offsets=_NARROW_LIMIT in ptx,
        transforms="// cuda_mdspan_transform" in body,
        reduces="// cuda_mdspan_fold" in body,
        has_barriers=bool(re.search(r"\bbar(rier)?\.(sync|red)", body)),
        only_adds=only_adds(ptx, kernel),
    )
