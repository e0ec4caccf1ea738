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
    #: For our algorithms, a thread's least share in elements and in bytes, and its usual one in bytes.
    #: They are 0 for a kernel whose grid is not ours to size.
    shares: tuple[int, int, int] = (0, 0, 0)
    only_adds: bool = False

    def spell_attributes(self) -> str:
        """Spell them in C++. Bounds that the kernel lacks would make ptxas spill, or take more registers."""
        found = dict(self.directives)
        spelled = [f"{word}({found[name]})" for name, word in _ATTRIBUTES.items() if name in found]
        if "maxntid" in found:
            blocks = f", {found['minnctapersm']}" if "minnctapersm" in found else ""
            spelled.append(f"launch_bounds({found['maxntid'].partition(',')[0]}{blocks})")
        return " ".join(f"__attribute__(({each}))" for each in spelled)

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
        shares=(0, 0, 0) if "explicitcluster" in directives else _read_shares(body),
        only_adds=only_adds(ptx, kernel),
    )


def _read_shares(body: str) -> tuple[int, int, int]:
    marks = [[*map(int, each.split())] for each in re.findall(r"// cuda_mdspan_shares((?: \d+){4})", body)]
    elements, least, usual, with_barriers = max(marks, default=(0, 0, 0, 0))
    return elements, least, with_barriers if re.search(r"\bbar(rier)?\.(sync|red)", body) else usual
