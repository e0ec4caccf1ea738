"""The names and values of an enum's enumerators, from DWARF."""

from cuda_mdspan._reflect.dwarf import At, Entry, Tag
from cuda_mdspan._reflect.mangling import demangle


def read_enumerators(entry: Entry | None) -> dict[str, int] | None:
    """Return those of an enum or an array of them, and None for any other type.

    Only a value's low bits count, since NVRTC writes a large unsigned one as negative.
    """
    while entry and entry.tag == Tag.ARRAY:
        entry = entry.type
    if not entry or entry.tag != Tag.ENUM:
        return None
    return {_plain(each.name or ""): each.get(At.CONST_VALUE) for each in entry.children(Tag.ENUMERATOR)}


def _plain(name: str) -> str:
    """Undo NVRTC's mangling of an enumerator that is in a scope."""
    return (demangle(name) or name).rpartition("::")[2] if name.startswith("_Z") else name
