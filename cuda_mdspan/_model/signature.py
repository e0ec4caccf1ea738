"""What the compiler said about a kernel's parameters, as frozen values."""

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, NamedTuple, Self

from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.expressions import is_computed, names_in, parse
from cuda_mdspan._model.pickling import VERSION, check_version

MAX_RANK = 32

#: One entry of a shape rule: a name or an expression, a fixed extent, `...` for any axes, or None if free.
Axis = str | int | EllipsisType | None


class Form(enum.IntEnum):
    """How a parameter is filled."""

    MDSPAN = 0  #: An mdspan, or a span, which is its contiguous rank-1 case.
    POINTER = 1
    VALUE = 2
    UNKNOWN = 3  #: Only the size is known.
    STRUCT = 4  #: `fields` are its fields in order, those of its bases included.
    ARRAY = 5  #: A C array or a cuda::std::array: `count` of the one item in `fields`.
    OPTIONAL = 6  #: `fields` are the value, and the bool that says whether there is one.
    EXTENTS = 7  #: `mapping` has its extents, and no handle.
    SAMPLER = 8  #: It takes a Texture of its `element`, and of its `mapping`'s rank.


class Layout(enum.IntEnum):
    """Which strides an mdspan takes."""

    RIGHT = 0
    LEFT = 1
    STRIDE = 2
    SIGNED = 3


class Field(NamedTuple):
    """Where an integer lies among a parameter's bytes. A field of size 0 is not stored."""

    offset: int = 0
    size: int = 0


@dataclass(frozen=True)
class Mapping:
    """The shape of an mdspan type, and where its fields lie."""

    layout: Layout
    static_extents: tuple[int | None, ...]
    index_type: str
    index_max: int
    signed_strides: bool
    handle: Field
    extents: tuple[Field, ...]
    strides: tuple[Field, ...]
    #: Where this is stored, the handle is the lowest element and this leads from there to the first.
    origin: Field

    @property
    def rank(self) -> int:
        return len(self.static_extents)


class _Lazy:
    """A field that may hold a function in place of its value, which is called only when the field is read."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __get__(self, parameter: object, owner: type) -> Any:
        held = vars(parameter).get(self._key) if parameter else None
        return held() if callable(held) else held

    def __set__(self, parameter: object, value: object) -> None:
        vars(parameter)[self._key] = value


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter, or a field of one.

    `type` and `str()` give its C++ type, and `name` its C++ name, or None where that is not known.
    For an mdspan or a pointer, `element`, `element_type`, `alignment` and `writable` describe what it
    points to. For a value they describe the value.
    """

    type: str
    size: int
    form: Form
    element: Element
    element_type: str
    alignment: int = 1
    writable: bool = False
    needs_managed: bool = False
    mapping: Mapping | None = None
    #: Its name in C++, where that is known. Like a C++ function's type, equality ignores it.
    name: str | None = field(default=None, compare=False)
    #: Where a field lies in its parent.
    offset: int = 0
    #: The shape that an array must have, without a vector type's axis. For a pointer, one entry is a count.
    axes: tuple[Axis, ...] | None = None
    #: The extent that an integer must equal.
    extent_name: str | None = None
    fields: tuple["Parameter", ...] = ()
    count: int = 0
    #: The struct or array that a pointer or an mdspan points to, where its fields are known.
    record: "Parameter | None" = None
    #: Whether it is an mdspan with a `restrict_accessor`.
    is_restrict: bool = False
    #: An enum's values by their names, where those are known.
    enumerators: dict[str, int] | None = field(default=None, compare=False)

    @property
    def is_integer(self) -> bool:
        """Whether it is an integer or an enum, and so may give a name its value."""
        return self.form is Form.VALUE and self.element.kind in (Kind.INT, Kind.UINT)

    @property
    def is_enum(self) -> bool:
        is_byte = self.form is Form.VALUE and self.element in (CXX_NUMBERS["char"], CXX_NUMBERS["bool"])
        return (self.is_integer or is_byte) and self.element_type not in CXX_NUMBERS

    def __str__(self) -> str:
        return self.type

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, **_plain(self)} | {
            key: getattr(self, key) for key in ("name", "fields", "record", "enumerators")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state.pop("version", 1))
        kind, size, lane_kind, lanes = state["element"]
        state |= {"form": Form(state["form"]), "element": Element(Kind(kind), size, Kind(lane_kind), lanes)}
        if mapping := _plain(state["mapping"]):
            mapping |= {key: Field(*mapping[key]) for key in ("handle", "origin")}
            mapping |= {key: tuple(map(Field._make, mapping[key])) for key in ("extents", "strides")}
            state["mapping"] = Mapping(**mapping | {"layout": Layout(mapping["layout"])})
        vars(self).update(state)  # What an older pickle lacks is left to the class's defaults.


Parameter.name, Parameter.enumerators = _Lazy("name"), _Lazy("enumerators")  # type: ignore[assignment]


class Signature(tuple[Parameter, ...]):
    """A kernel's parameters, in order. `str()` gives the C++ parameter list."""

    _find_names: Callable[[], Sequence[str | None]] | None = None
    _named: "Signature | None" = None

    def __new__(
        cls,
        parameters: Iterable[Parameter] = (),
        find_names: Callable[[], Sequence[str | None]] | None = None,
    ) -> Self:
        """Keep `find_names` for later, since it takes a compile. It gives each parameter a name or None."""
        signature = super().__new__(cls, parameters)
        signature._find_names = find_names
        return signature

    def with_names(self) -> "Signature":
        """Return the same parameters, each of which looks its name up when that is first read."""
        if self._find_names and self._named is None:
            names = functools.cache(self._find_names)
            later: list[Any] = [lambda at=at: names()[at] for at in range(len(self))]
            pairs = zip(self, later, strict=True)  # `replace` would read the enumerators.
            self._named = Signature(Parameter(**vars(each) | {"name": name}) for each, name in pairs)
        return self._named or self

    def walk(self) -> Iterator[Parameter]:
        """Yield every parameter, each followed by its fields and theirs."""
        for parameter in self:
            yield parameter
            yield from Signature(parameter.fields).walk()

    def integers_called(self, name: str) -> Iterator[Parameter]:
        """Yield the integer parameters of a name, and the fields whose structs have it in an expression."""
        pairs = zip(self, self.with_names(), strict=True)
        found = [parameter for parameter, named in pairs if named.name == name]
        for struct in self.walk():
            if fields := [each for each in struct.fields if each.name == name]:
                axes = (axis for each in Signature(struct.fields).walk() for axis in each.axes or ())
                found += fields * any(name in names_in(parse(axis)) for axis in axes if is_computed(axis))
        held = (each.fields[0] if each.form is Form.OPTIONAL else each for each in found)
        return (each for each in held if each.is_integer)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (tuple(self.with_names()),)

    def __str__(self) -> str:
        return ", ".join(parameter.type for parameter in self)

    @property
    def declaration(self) -> str:
        """The C++ parameter list, with the names."""
        declared = (f"{each.type} {each.name}" if each.name else each.type for each in self.with_names())
        return ", ".join(declared)

    def __repr__(self) -> str:
        return f"Signature({self.declaration})"


def spell_axes(axes: Iterable[Axis]) -> str:
    """Spell a shape rule as users write it."""
    return " ".join("_" if axis is None else "..." if axis is ... else str(axis) for axis in axes)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping | Parameter):
        return {name: _plain(each) for name, each in vars(value).items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.value if isinstance(value, enum.Enum) else value
