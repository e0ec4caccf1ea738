"""The fields of structs. DWARF gives their names and offsets, and the compiler is then asked about each
field's type as it is about a parameter's, so that one piece of code describes both."""

import contextlib
import dataclasses
from collections import Counter
from typing import NamedTuple

from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._reflect import reflection
from cuda_mdspan._reflect.dwarf import At, Entry, Tag, item_of, read_enumerators
from cuda_mdspan._reflect.reflection import NAMESPACE, Answer

# CCCL's names for what an array and an optional hold. Without them, these are checked by size alone.
_ITEMS, _VALUE, _ENGAGED = "__elems_", "__val_", "__engaged_"
_OPAQUE = ("CUtensorMap_st",)
_MOST_LANES = 2**16 - 1
_MAX_DEPTH, _MAX_FIELDS = 64, 4096


class Part(NamedTuple):
    """A field, or what a pointer, an mdspan, an array or an optional holds."""

    question: int
    skeleton: "Skeleton | None"
    name: str | None = None
    offset: int = 0
    enumerators: dict[str, int] | None = None


class Skeleton(NamedTuple):
    """What DWARF says of a type. A pointer and an mdspan both have Form.POINTER here."""

    form: Form
    parts: tuple[Part, ...]
    size: int = 0
    engaged_offset: int = 0


class _Member(NamedTuple):
    name: str
    offset: int
    type: Entry
    base: str = ""  #: the class that declares it, if it is inherited


def may_have_fields(parameter: Parameter) -> bool:
    element = parameter.element
    return parameter.form is not Form.EXTENTS and element == Element(Kind.RECORD, element.size)


class Questions:
    """Gathers the questions about some types of one compile, asking once for each type.

    With `name_bases`, an inherited field is named through its base, since a method or a static may hide it.
    """

    def __init__(self, *, name_bases: bool) -> None:
        self._name_bases = name_bases
        self._subjects: list[str] = []
        self._hollow: list[str] = []
        self._names = {"nth", "parameters", "item", "held", "referent", "depend_on"}
        self._skeletons: dict[tuple[int, bool], Skeleton | None] = {}

    def code(self) -> str:
        return self._undefine() + reflection.ask_types(self._subjects)

    def completion(self) -> str:
        """Code that makes DWARF describe the structs that it only named. Empty if there were none."""
        return self._undefine() + reflection.instantiate("depend_on", self._hollow) if self._hollow else ""

    def _undefine(self) -> str:
        """A word of ours may be a macro of the user's, and so by now may a field's name."""
        return "".join(f"#undef {name}\n" for name in sorted(self._names - {"defined"}))

    def skeleton(self, entry: Entry | None, subject: str, *, is_element: bool = False) -> Skeleton | None:
        """`subject` spells the type. A pointer inside an element is a mere address, which ends any cycle."""
        if not (entry := item_of(entry)):
            return None
        if (key := (entry.start, is_element)) not in self._skeletons:
            _require_modest(entry)
            self._skeletons[key] = self._skeleton(entry, f"{NAMESPACE}::item<{subject}>", is_element)
        return self._skeletons[key]

    def _skeleton(self, entry: Entry, subject: str, is_element: bool) -> Skeleton | None:
        held = f"{NAMESPACE}::held<{subject}>"
        if pointer := entry if entry.tag == Tag.POINTER else _data_handle(entry):
            element = None if is_element else self.skeleton(pointer.type, held, is_element=True)
            return element and Skeleton(Form.POINTER, (Part(self._ask(held), element),))
        if _is_hollow(entry):
            self._hollow.append(subject)
        if not (members := _members(entry)) or entry.name in _OPAQUE:
            return None

        def part(member: _Member, spelled: str, name: str | None = None) -> Part:
            inner = self.skeleton(member.type, spelled, is_element=is_element)
            return Part(self._ask(spelled), inner, name, member.offset, read_enumerators(member.type))

        def spell(member: _Member) -> str:
            path = [member.base] * (self._name_bases and member.base.isidentifier()) + [member.name]
            self._names.update(path)
            return f"decltype({'::'.join([subject, *path])})"

        size, names = entry.get(At.BYTE_SIZE), [member.name for member in members]
        if not any(name.startswith("__") for name in names):
            return Skeleton(Form.STRUCT, tuple(part(each, spell(each), each.name) for each in members), size)
        if (entry.name or "").startswith("array<") and names == [_ITEMS]:
            return Skeleton(Form.ARRAY, (part(members[0], held),), size)
        if (entry.name or "").startswith("optional<") and names[1:] == [_ENGAGED]:
            for choice in members[0].type.children(Tag.MEMBER):
                if choice.name == _VALUE and choice.type:
                    value = part(members[0]._replace(type=choice.type), held)
                    return Skeleton(Form.OPTIONAL, (value,), size, members[1].offset)
        return None

    def _ask(self, subject: str) -> int:
        self._subjects.append(subject)
        return len(self._subjects) - 1


def _is_base(member: Entry) -> bool:
    """NVRTC 13.0 lists a base as a member."""
    return member.tag == Tag.INHERITANCE or (member.name or "").startswith("__b_")


def _is_hollow(entry: Entry) -> bool:
    """NVRTC gives a struct that is only pointed to a size of 0."""
    is_struct = entry.tag in (Tag.STRUCT, Tag.CLASS)
    return is_struct and bool(entry.attributes.get(At.DECLARATION) or not entry.get(At.BYTE_SIZE))


def _require_modest(entry: Entry) -> None:
    """Refuses a struct that would take too long to describe. It goes level by level, so as not to recurse."""
    level, count = Counter([entry.start]), 0
    for _ in range(_MAX_DEPTH + 1):
        level, outer = Counter(), level
        for start, repeats in outer.items():
            for member in entry.unit.read(start).children(Tag.MEMBER, Tag.INHERITANCE):
                if not member.get(At.DECLARATION) and (held := item_of(member.type)):
                    level[held.start] += repeats
                    count += repeats * (not (member.name or "__").startswith("__"))
        if count > _MAX_FIELDS:
            raise CompileError(f"{entry.name} has more than {_MAX_FIELDS} fields, with those of its structs.")
        if not level:
            return
    raise CompileError(f"{entry.name} has structs nested more than {_MAX_DEPTH} deep.")


def _data_handle(entry: Entry, *, is_inside: bool = False) -> Entry | None:
    """The pointer in an mdspan or a span, or in a class that derives from one."""
    is_inside |= (entry.name or "").startswith(("mdspan<", "span<"))
    for member in entry.children(Tag.MEMBER, Tag.INHERITANCE):
        held = member.type
        if not held or not (is_inside or _is_base(member)) or member.get(At.DECLARATION):
            continue
        if found := held if held.tag == Tag.POINTER else _data_handle(held, is_inside=is_inside):
            return found
    return None


def _members(entry: Entry) -> list[_Member] | None:
    """Bases and anonymous structs are flattened, and empty structs left out. None if they are unknown."""
    if entry.tag not in (Tag.STRUCT, Tag.CLASS) or entry.attributes.get(At.DECLARATION):
        return None
    members = []
    for member in entry.children(Tag.MEMBER, Tag.INHERITANCE):
        if member.get(At.DECLARATION):  # It is static.
            continue
        held, offset = member.type, member.offset
        if not held or offset is None or member.get(At.BIT_SIZE) or _is_flexible(held):
            return None
        inner = _members(held)
        if member.name and not _is_base(member):
            is_empty = inner == [] and not (held.name or "").startswith("extents<")
            members += [] if is_empty else [_Member(member.name, offset, held)]
        elif inner is None:
            return None
        else:
            base = (held.name or "").partition("<")[0] if _is_base(member) else ""
            members += [each._replace(offset=offset + each.offset, base=each.base or base) for each in inner]
    names = {member.name for member in members}
    return members if len(names) == len(members) and all(map(str.isidentifier, names)) else None


def _is_flexible(entry: Entry) -> bool:
    bounds = entry.children(Tag.SUBRANGE)
    return any(not each.get(At.COUNT) and each.get(At.UPPER_BOUND) not in range(2**31) for each in bounds)


def with_fields(
    parameter: Parameter, skeleton: Skeleton | None, answers: dict[int, list[Answer]]
) -> Parameter:
    """A type that has no skeleton, or is not of the skeleton's form, stays as it is."""
    if not skeleton or not may_have_fields(parameter):
        return parameter
    fields = [_describe(part, answers) for part in skeleton.parts]
    if skeleton.form is Form.POINTER:
        (record,) = fields
        is_known = record.form in (Form.STRUCT, Form.ARRAY) and record.size == parameter.element.size
        if is_known and parameter.form in (Form.POINTER, Form.MDSPAN):
            return dataclasses.replace(parameter, record=record, element=record.element)
        return parameter
    if parameter.form is not Form.VALUE:
        return parameter
    if parameter.size != skeleton.size or any(field.offset + field.size > parameter.size for field in fields):
        raise CompileError(f"{parameter} has another layout when it is compiled with debug information.")
    if skeleton.form is Form.ARRAY:
        return _array(parameter.type, fields[0], parameter.size // fields[0].size)
    if skeleton.form is Form.OPTIONAL:
        engaged = Parameter(
            "bool", 1, Form.VALUE, CXX_NUMBERS["bool"], "bool", offset=skeleton.engaged_offset
        )
        return dataclasses.replace(parameter, form=Form.OPTIONAL, fields=(fields[0], engaged))
    element = _element(parameter.size, fields, 1)
    return dataclasses.replace(parameter, form=Form.STRUCT, fields=tuple(fields), element=element)


def _describe(part: Part, answers: dict[int, list[Answer]]) -> Parameter:
    answer, shape = answers[part.question][0], reflection.to_shape(answers[part.question])
    field = reflection.to_bytes(answer)
    with contextlib.suppress(CompileError):  # What cannot be filled may still be copied as bytes.
        field = reflection.to_parameter("", answer, is_field=True)
    field, name = with_fields(field, part.skeleton, answers), field.type
    field = dataclasses.replace(field, enumerators=part.enumerators)
    for axis in reversed(range(len(shape))):
        field = _array(name + "".join(f"[{extent}]" for extent in shape[axis:]), field, shape[axis])
    return dataclasses.replace(field, name=part.name, offset=part.offset)


def _array(name: str, item: Parameter, count: int) -> Parameter:
    size = item.size * count
    return Parameter(name, size, Form.ARRAY, _element(size, [item], count), name, fields=(item,), count=count)


def _element(size: int, fields: list[Parameter], repeats: int) -> Element:
    """A record, which has lanes if it holds numbers of one type and nothing else."""
    lanes = {field.element.lane if field.element.lanes else field.element for field in fields}
    are_values = all(field.form in (Form.VALUE, Form.STRUCT, Form.ARRAY) for field in fields)
    is_dense = repeats * sum(field.size for field in fields) == size
    lane = lanes.pop()
    if (
        are_values
        and is_dense
        and not lanes
        and lane.kind is not Kind.RECORD
        and size // lane.size <= _MOST_LANES
    ):
        return lane.times(size // lane.size)
    return Element(Kind.RECORD, size)
