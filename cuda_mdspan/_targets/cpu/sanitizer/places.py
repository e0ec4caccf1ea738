"""Names an address as the user knows it, such as `y[3, 7]` or `tile[12].mass`."""

from collections.abc import Callable, Sequence

from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._reflect.dwarf import At, Entry, Tag, Unit
from cuda_mdspan._reflect.mangling import demangle
from cuda_mdspan._targets.cpu.objects import DYNAMIC_SHARED
from cuda_mdspan._targets.cpu.sanitizer.areas import Area


class Places:
    """`load` makes the debug information. `externs` are the kernel's names for dynamic shared memory."""

    def __init__(self, load: Callable[[], Unit | None], externs: Sequence[str]) -> None:
        self._load, self._externs = load, externs

    def name(self, area: Area) -> str:
        if area.array:
            return area.name()
        if area.symbol == DYNAMIC_SHARED:
            return _short(self._externs[0]) if len(self._externs) == 1 else "dynamic shared memory"
        return _short(area.symbol)

    def element(self, area: Area, address: int) -> str:
        """Spell the element at an address, which may lie past either end of the area."""
        name, offset = self.name(area), address - area.start
        if area.array and (area.array.shape or 0 <= offset < area.size):
            index, within = _unravel(area.array, address)
            fields = _field_at(area.leaf.record, within) if area.leaf and area.leaf.record else ""
            return name + (f"[{', '.join(map(str, index))}]" if index else "") + fields
        declared = self._type(area)
        if declared and (declared.tag == Tag.ARRAY or 0 <= offset < area.size):
            return name + _member_at(declared, offset)
        return f"byte {offset} of {name}" if name else f"the address {address:#x}"

    def _type(self, area: Area) -> Entry | None:
        if not area.symbol or not (unit := self._load()):
            return None
        for entry in (each for each in unit.entries() if each.tag == Tag.VARIABLE):
            if area.symbol == DYNAMIC_SHARED:  # It is only declared, and so has no place.
                if entry.get(At.DECLARATION) and entry.name == self.name(area):
                    return entry.type
            elif entry.attributes.get(At.LOCATION) == unit.symbols.get(area.symbol, ()):
                return entry.type
        return None


def _short(symbol: str) -> str:
    """A variable's name without the function or the namespaces around it."""
    return ((symbol.startswith("_Z") and demangle(symbol)) or symbol).rpartition("::")[2]


def _unravel(array: ArrayInfo, address: int) -> tuple[list[int], int]:
    """Return the index of the element that holds an address, and the offset in that element."""
    index = [0] * len(array.shape)
    offset = address - (array.span()[0] if all(array.shape) else array.address)
    axes = [axis for axis, stride in enumerate(array.strides) if stride]
    # An axis of extent 1 takes part only where the address lies beyond the others.
    long_axes = [axis for axis in axes if array.shape[axis] > 1]
    for axis in sorted(long_axes or axes[:1], key=lambda axis: -abs(array.strides[axis])):
        step, extent = abs(array.strides[axis]), array.shape[axis]
        at = offset // step
        index[axis], offset = at if array.strides[axis] > 0 else extent - 1 - at, offset - at * step
    return index, offset


def _field_at(record: Parameter, offset: int) -> str:
    if record.form is Form.ARRAY:
        index, within = divmod(offset, record.fields[0].size)
        return f"[{index}]{_field_at(record.fields[0], within)}"
    for field in record.fields if record.form is Form.STRUCT else ():
        if 0 <= offset - field.offset < field.size:
            return f".{field.name}{_field_at(field, offset - field.offset)}"
    return ""


def _member_at(declared: Entry | None, offset: int) -> str:
    """Spell the subscripts and members that lead to an offset in a C++ type. A library's own are left out."""
    if not declared:
        return ""
    if declared.tag == Tag.ARRAY:
        inner = [each.get(At.UPPER_BOUND) + 1 for each in [*declared.children(Tag.SUBRANGE)][1:]]
        at, offset = divmod(offset, _size_of(declared.type))
        subscripts = ""
        for extent in reversed(inner):
            at, subscripts = at // extent, f"[{at % extent}]{subscripts}"
        return f"[{at}]{subscripts}{_member_at(declared.type, offset)}"
    for member in declared.children(Tag.MEMBER) if declared.tag in (Tag.STRUCT, Tag.CLASS) else ():
        within = offset - (member.offset or 0)
        if not member.get(At.DECLARATION) and 0 <= within < _size_of(member.type):
            is_shown = member.name and not member.name.startswith("__")
            return (f".{member.name}" if is_shown else "") + _member_at(member.type, within)
    return ""


def _size_of(declared: Entry | None) -> int:
    if not declared or declared.tag != Tag.ARRAY:
        return (declared and declared.get(At.BYTE_SIZE)) or 1
    size = _size_of(declared.type)
    for each in declared.children(Tag.SUBRANGE):
        size *= (each.get(At.UPPER_BOUND) or 0) + 1
    return size
