"""Reads the names of parameters, fields and enumerators from DWARF 2 to 4, in an object file or in PTX.

Entries are read on demand, since a few of many thousands are wanted.
"""

import enum
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect import elf
from cuda_mdspan._reflect.mangling import demangle, own_name


class Tag(enum.IntEnum):
    ARRAY = 0x01
    CLASS = 0x02
    ENUM = 0x04
    PARAMETER = 0x05
    MEMBER = 0x0D
    POINTER = 0x0F
    STRUCT = 0x13
    TYPEDEF = 0x16
    INHERITANCE = 0x1C
    SUBRANGE = 0x21
    CONST = 0x26
    ENUMERATOR = 0x28
    FUNCTION = 0x2E
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37
    NAMESPACE = 0x39
    PARAMETER_PACK = 0x4108


class At(enum.IntEnum):
    SIBLING = 0x01
    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_SIZE = 0x0D
    LOW_PC = 0x11
    CONST_VALUE = 0x1C
    UPPER_BOUND = 0x2F
    ABSTRACT_ORIGIN = 0x31
    COUNT = 0x37
    MEMBER_LOCATION = 0x38
    DECLARATION = 0x3C
    SPECIFICATION = 0x47
    TYPE = 0x49


# The forms of attributes, by how they are read.
_FIXED = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x11: 1, 0x12: 2, 0x13: 4}
_FIXED |= {0x14: 8, 0x17: 4, 0x20: 8}
_VARIABLE = {0x0D, 0x0F, 0x15}
_BLOCKS = {0x03: 2, 0x04: 4, 0x09: None, 0x0A: 1, 0x18: None}  # The size of the length, where it is fixed.
_ADDRESS, _STRING, _SIGNED, _STRING_OFFSET, _GLOBAL_REFERENCE = 0x01, 0x08, 0x0D, 0x0E, 0x10
_PRESENT = 0x19  # A flag that is set, and takes no room in an entry.

_OP_ADD = b"\x23"
_OPS_OF_PLACES = (b"\x03", b"\x0e")  # An address, and a thread-local's offset.
_COMPRESSED = 0x800
_FIRST_ENTRY = 11  # It follows the unit's header.
# A tag, whether children follow, and each attribute with its form.
_Abbreviation = tuple[int, bool, list[tuple[int, int]]]
# Nothing has an address before it is linked, so a place is a section or a label, and an offset from it.
_Place = tuple[int | str, int]

_PTX_DATA = re.compile(r"(?m)^\s*\.b(8|16|32|64)\s+(.+)")
_PTX_KERNEL = re.compile(r"(?s)\.entry\s+([^\s(]+)(?:(?!\.entry|\.func).)*?(\$L__func_begin\d+):")


class Entry(NamedTuple):
    tag: int
    attributes: dict[int, Any]
    start: int
    end: int  #: where its first child, or else its next sibling, starts
    has_children: bool
    unit: "Unit"

    def get(self, attribute: At) -> Any:
        """Look up an attribute here, or else in the declaration that this entry completes."""
        if attribute in self.attributes:
            return self.attributes[attribute]
        origin = self.attributes.get(At.ABSTRACT_ORIGIN) or self.attributes.get(At.SPECIFICATION)
        return self.unit.read(origin).get(attribute) if origin else None

    @property
    def name(self) -> str | None:
        if not isinstance(name := self.get(At.NAME), bytes):
            return None
        text = name.decode(errors="replace")
        # NVRTC 12 mangles the names of types. __SO__ marks a base's layout without its padding.
        is_mangled = self.tag in (Tag.STRUCT, Tag.CLASS) and text.startswith(("_Z", "__SO__"))
        return own_name(re.sub("^__SO__", "_Z", text)) if is_mangled else text

    @property
    def type(self) -> "Entry | None":
        """Return its type without typedefs and qualifiers, or None for void."""
        found = self.unit.read(at) if (at := self.get(At.TYPE)) else None
        is_alias = found and found.tag in (Tag.TYPEDEF, Tag.CONST, Tag.VOLATILE, Tag.RESTRICT)
        return found.type if found and is_alias else found

    @property
    def offset(self) -> int | None:
        """Return the offset of a member or a base. None if it is not a constant, as for a virtual base."""
        location = self.attributes.get(At.MEMBER_LOCATION, 0)
        if isinstance(location, int):
            return location
        return _number(location, 1)[0] if location[:1] == _OP_ADD else None

    def children(self, *tags: Tag) -> Iterator["Entry"]:
        at = self.end
        while self.has_children and (child := self.unit.read(at)).tag:
            if child.tag in tags:
                yield child
            at = child.skip()

    def skip(self) -> int:
        """Return where its next sibling starts."""
        if not self.has_children or At.SIBLING in self.attributes:
            return int(self.attributes.get(At.SIBLING, self.end))
        at = self.end
        while (child := self.unit.read(at)).tag:
            at = child.skip()
        return child.end


def item_of(entry: Entry | None) -> Entry | None:
    """Return the type that an array of any rank is made of. Any other type is its own item."""
    while entry and entry.tag == Tag.ARRAY:
        entry = entry.type
    return entry


def read_enumerators(entry: Entry | None) -> dict[str, int] | None:
    """Return those of an enum or an array of them, and None for any other type.

    Only a value's low bits count, since NVRTC writes a large unsigned one as negative.
    """
    if not (entry := item_of(entry)) or entry.tag != Tag.ENUM:
        return None
    return {_plain(each.name or ""): each.get(At.CONST_VALUE) for each in entry.children(Tag.ENUMERATOR)}


def _plain(name: str) -> str:
    """Undo NVRTC's mangling of an enumerator that is in a scope."""
    return (demangle(name) or name).rpartition("::")[2] if name.startswith("_Z") else name


class _Contents(NamedTuple):
    info: bytes
    strings: bytes
    abbreviations: bytes
    relocated: dict[int, _Place]  #: by the offset in `info`
    symbols: dict[str, _Place]


def _read_elf(code: bytes) -> _Contents:
    sections, symbols = {each.name: each for each in elf.sections(code)}, elf.symbols(code)

    def contents(name: str) -> bytes:
        data = sections[name].read(code) if name in sections else b""
        return zlib.decompress(data[24:]) if data and sections[name].flags & _COMPRESSED else data

    relocated: dict[int, _Place] = {
        at: (symbols[index].shndx, symbols[index].value + addend)
        for at, _, index, addend in struct.iter_unpack("<QIIq", contents(".rela.debug_info"))
    }
    places: dict[str, _Place] = {symbol.name: (symbol.shndx, symbol.value) for symbol in symbols}
    return _Contents(
        contents(".debug_info"), contents(".debug_str"), contents(".debug_abbrev"), relocated, places
    )


def _read_ptx(code: bytes) -> _Contents:
    """Assemble the debug sections, which PTX spells out as lists of numbers and labels."""
    text = code.decode(errors="surrogateescape")

    def assemble(name: str) -> tuple[bytes, dict[int, _Place]]:
        data, relocated = bytearray(), dict[int, _Place]()
        section = re.search(rf"\.section\s+\.{name}\s*\{{([^}}]*)", text)
        for bits, items in _PTX_DATA.findall(section[1] if section else ""):
            if bits == "8":
                data += bytes(int(item) % 256 for item in items.split(","))
                continue
            label, _, number = ("", "", items) if items[0] in "-0123456789" else items.strip().partition("+")
            if label:
                relocated[len(data)] = label, int(number or 0)
            data += (int(number or 0) % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")
        return bytes(data), relocated

    info, relocated = assemble("debug_info")
    places: dict[str, _Place] = {str(label): (label, 0) for label, _ in relocated.values()}
    places |= {kernel: (label, 0) for kernel, label in _PTX_KERNEL.findall(text)}
    return _Contents(info, b"", assemble("debug_abbrev")[0], relocated, places)


class Unit:
    """The debug information of a file that one source was compiled to."""

    def __init__(self, code: bytes) -> None:
        read = _read_elf if code.startswith(b"\x7fELF") else _read_ptx
        self._info, self._strings, abbreviations, self._relocated, self.symbols = read(code)
        self._defined: dict[object, Entry] = {}
        if self._info:
            version = int.from_bytes(self._info[4:6], "little")
            if version > 4:
                raise CompileError(f"DWARF {version} cannot be read, and the compiler was asked for 4.")
            self._sizes = _FIXED | ({_GLOBAL_REFERENCE: 8} if version == 2 else {})
            self._abbreviations = _read_abbreviations(abbreviations)
            self._index(self.read(_FIRST_ENTRY))

    def find(self, symbol: str) -> Entry | None:
        """Find a symbol's function or variable by its address, since static ones have no mangled name."""
        return self._defined.get(self.symbols.get(symbol, ()))

    def entries(self) -> Iterator[Entry]:
        """Yield every entry, at any depth."""
        at = _FIRST_ENTRY
        while at < len(self._info):
            yield (entry := self.read(at))
            at = entry.end

    def _index(self, scope: Entry) -> None:
        for entry in scope.children(Tag.FUNCTION, Tag.VARIABLE, Tag.NAMESPACE):
            if entry.tag == Tag.NAMESPACE:
                self._index(entry)
            elif place := entry.attributes.get(At.LOW_PC) or entry.attributes.get(At.LOCATION):
                self._defined[place] = entry

    def read(self, at: int) -> Entry:
        """Read the entry that starts at an offset. Its tag is 0 if it ends a list."""
        start, (code, at) = at, _number(self._info, at)
        tag, has_children, forms = self._abbreviations[code]
        attributes = {}
        for attribute, form in forms:
            attributes[attribute], at = self._value(form, at)
        return Entry(tag, attributes, start, at, has_children, self)

    def _value(self, form: int, at: int) -> tuple[Any, int]:
        info = self._info
        if form == _PRESENT:
            return 1, at
        if form == _STRING:
            end = info.index(0, at)
            return info[at:end], end + 1
        if form in _VARIABLE:
            value, end = _number(info, at)
            is_negative = form == _SIGNED and info[end - 1] & 64
            return value - (1 << 7 * (end - at)) if is_negative else value, end
        if form in _BLOCKS:
            width = _BLOCKS[form]
            size, at = (
                (int.from_bytes(info[at : at + width], "little"), at + width) if width else _number(info, at)
            )
            block = info[at : at + size]
            return self._relocated.get(at + 1) if block[:1] in _OPS_OF_PLACES else block, at + size
        if form not in self._sizes:
            raise CompileError(f"DWARF has an attribute of the unknown form {form:#x}.")
        end = at + self._sizes[form]
        if form == _ADDRESS:
            return self._relocated.get(at), end
        value = self._relocated[at][1] if at in self._relocated else int.from_bytes(info[at:end], "little")
        return self._strings[value : self._strings.index(0, value)] if form == _STRING_OFFSET else value, end


def _read_abbreviations(data: bytes) -> dict[int, _Abbreviation]:
    at = 0

    def take() -> int:
        nonlocal at
        value, at = _number(data, at)
        return value

    table: dict[int, _Abbreviation] = {0: (0, False, [])}
    while at < len(data) and (code := take()):
        table[code] = take(), bool(take()), []
        while any(pair := (take(), take())):
            table[code][2].append(pair)
    return table


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Read an unsigned LEB128, and return it and its end."""
    value = shift = 0
    while True:
        byte = data[at]
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return value, at
