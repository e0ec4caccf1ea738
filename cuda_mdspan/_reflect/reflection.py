"""Asks the compiler what a kernel takes, through `detail/reflect/reflect.cuh`, and reads its answers."""

import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import MAX_RANK, Field, Form, Layout, Mapping, Parameter, Signature
from cuda_mdspan._reflect import elf
from cuda_mdspan._reflect.mangling import demangle, read_name
from cuda_mdspan._reflect.types import ARRAY, DYNAMIC_EXTENT, Type, parse

HEADER = "cuda_mdspan/detail/reflect/reflect.cuh"
NAMESPACE = "::cuda_mdspan::detail::reflect"
#: The file name under which questions are appended to the user's source.
PROBE_FILE = "cuda_mdspan_probe"

VIEW_LAYOUT = "cuda_mdspan::layout_signed_stride"
_LAYOUTS = {
    "cuda::std::layout_right": Layout.RIGHT,
    "cuda::std::layout_left": Layout.LEFT,
    "cuda::std::layout_stride": Layout.STRIDE,
    "cuda::layout_stride_relaxed": Layout.SIGNED,
    VIEW_LAYOUT: Layout.SIGNED,
}
_WRAPPING_ACCESSORS = ("restrict_accessor", "device_accessor", "managed_accessor")
_VECTOR_LANES = {
    **{name: name for name in ("short", "int", "long", "float", "double", "__half", "__nv_bfloat16")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "char": "signed char",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
#: CUDA's vector types.
VECTORS = {"dim3": CXX_NUMBERS["unsigned int"].times(3)} | {
    f"{stem}{lanes}{alignment}": CXX_NUMBERS[lane].times(lanes)
    for stem, lane in _VECTOR_LANES.items()
    for lanes in (1, 2, 3, 4)
    for alignment in ("", "_16a", "_32a")
}
_HEAD = struct.Struct("<6q")
_SPAN_MARK = 0x5A5A5A5A
_POINTER, _MDSPAN, _SPAN, _REFERENCE = range(1, 5)  # `form` in reflect.cuh


class Answer(NamedTuple):
    """What the compiler said of one parameter."""

    types: tuple[Type, ...]
    numbers: bytes


class Variable(NamedTuple):
    """A `__device__` or `__constant__` variable: an array of `shape` items, or with no shape one item."""

    item: Parameter
    shape: tuple[int, ...]
    is_const: bool


def ask_kernels(pointer_types: Iterable[str]) -> str:
    """Code that asks about each function pointer type in turn."""
    return "".join(
        f"__device__ {NAMESPACE}::ask_kernel<{number}, {subject}> cuda_mdspan_question_{number}{{}};\n"
        for number, subject in enumerate(pointer_types)
    )


def ask_variable(name: str) -> str:
    """An explicit instantiation may name a private member, such as a class's constant."""
    answer, subject = f"{NAMESPACE}::ask_variable", f"decltype(::{name})"
    return (
        f"template <class CudaMdspanT> __device__ {answer}<0, CudaMdspanT> cuda_mdspan_question{{}};\n"
        f"template __device__ {answer}<0, {subject}> cuda_mdspan_question<{subject}>;\n"
    )


def read_answers(code: bytes) -> dict[int, list[Answer]]:
    """The parameters of each question that was answered, by its number."""
    types: dict[int, dict[int, tuple[Type, ...]]] = defaultdict(dict)
    numbers: dict[tuple[int, ...], bytes] = {}
    for symbol in elf.symbols(code):
        parts, _, place = read_name(symbol.name) if "reflect" in symbol.name else ((), False, ())
        if parts == ("cuda_mdspan", "detail", "reflect", "numbers"):
            numbers[place] = symbol.read(code)
        elif parts == ("cuda_mdspan", "detail", "reflect", "names"):
            types[place[0]][place[1]] = parse(demangle(symbol.name) or "").arguments[2:]
    return {
        question: [Answer(found[at], numbers.get((question, at), b"")) for at in range(len(found) - 1)]
        for question, found in types.items()
    }


def to_signature(kernel: str, answers: list[Answer]) -> Signature:
    return Signature(to_parameter(f"{kernel}(): parameter {at}", each) for at, each in enumerate(answers, 1))


def to_variable(name: str, answers: list[Answer]) -> Variable:
    is_const, *extents = map(str, answers[1].types[0].arguments)
    item = to_parameter(f"The variable {name}", answers[0])
    return Variable(item, tuple(map(int, extents)), is_const == "true")


def to_parameter(subject: str, answer: Answer) -> Parameter:
    form, size, is_trivial, element_size, alignment, is_const = _HEAD.unpack_from(answer.numbers)
    # A name that is too long to demangle can only be that of a struct.
    declared, pointee, plain = answer.types or [Type("struct")] * 3
    shown, element_type = str(declared), str(pointee)
    element = to_element(plain, element_size)
    if form == _REFERENCE:
        raise CompileError(f"{subject} is the reference {shown}. Declare a value, a pointer or an mdspan.")
    if form == _POINTER:
        return Parameter(shown, size, Form.POINTER, element, element_type, alignment, not is_const)
    body = answer.numbers[_HEAD.size :]
    managed = False
    if form == _MDSPAN:
        shown, mapping, promised, managed = _read_mdspan(subject, declared, body)
        alignment = max(alignment, promised)
    elif form == _SPAN and declared.name == "cuda::std::span":
        shown, mapping = _read_span(declared, body)
    elif form == _SPAN or (element.kind is Kind.RECORD and not element.lanes):
        if not is_trivial:
            raise CompileError(
                f"{subject} is {shown}, which is not trivially copyable, so bytes cannot make one."
            )
        return Parameter(shown, size, Form.VALUE, Element(Kind.RECORD, size), shown)
    else:
        return Parameter(shown, size, Form.VALUE, element, element_type)
    return Parameter(
        shown, size, Form.MDSPAN, element, element_type, alignment, not is_const, managed, mapping
    )


def to_element(plain: Type, size: int) -> Element:
    """The element for a type that has no qualifiers and is no enum."""
    if number := CXX_NUMBERS.get(str(plain)):
        return number
    if size == 0:
        return Element(Kind.OPAQUE, 1)
    if plain.is_pointer:
        return Element(Kind.BYTE, size)
    element = VECTORS.get(plain.name)
    if plain.name == ARRAY and (lane := CXX_NUMBERS.get(str(plain.arguments[0]))):
        element = lane.times(size // lane.size) if size // lane.size < 10_000 else None
    return element if element and element.size == size else Element(Kind.RECORD, size)


def _read_span(declared: Type, sample: bytes) -> tuple[str, Mapping]:
    element, extent = declared.arguments
    if extent.number == DYNAMIC_EXTENT:
        count_at = 8 * struct.unpack("<2Q", sample).index(_SPAN_MARK)
        shown, static, handle, count = f"span<{element}>", None, Field(8 - count_at, 8), Field(count_at, 8)
    else:
        shown, static, handle, count = f"span<{element}, {extent}>", extent.number, Field(0, 8), Field()
    return shown, Mapping(
        Layout.RIGHT, (static,), "size_t", 2**64 - 1, False, handle, (count,), (Field(),), Field()
    )


def _read_mdspan(subject: str, declared: Type, body: bytes) -> tuple[str, Mapping, int, bool]:
    """Returns the type's name, its mapping, its accessor's alignment, and whether it needs managed memory."""
    if not declared.arguments:
        raise CompileError(f"{subject} is an mdspan whose type has a name too long to read.")
    element, index_type, layout = map(str, declared.arguments[:3])
    accessor, alignment, managed = _read_accessor(subject, declared.arguments[3])
    words = struct.unpack(f"<{len(body) // 8}q", body)
    handle, origin = Field(*words[0:2]), Field(*words[2:4])
    axes = [words[start : start + 5] for start in range(4, len(words) - 5, 5)]
    if layout not in _LAYOUTS or not handle.size:
        raise CompileError(
            f"{subject} is an mdspan with the layout {layout}, which cannot be filled from an array. "
            "Declare layout_right, layout_left, layout_stride or a cuda_mdspan::view, "
            "and convert in the kernel."
        )
    if len(axes) > MAX_RANK:
        raise CompileError(f"{subject} is an mdspan of rank {len(axes)}, and the limit is {MAX_RANK}.")
    index = CXX_NUMBERS[index_type]
    if index.size > 8:
        raise CompileError(f"{subject} has the index type {index_type}. Declare one of at most 64 bits.")
    # The relaxed layout stores signed strides whatever its index type.
    signed = index.kind is not Kind.UINT or bool(origin.size)
    mapping = Mapping(
        layout=_LAYOUTS[layout],
        static_extents=tuple(None if axis[0] == -1 else axis[0] for axis in axes),
        index_type=index_type,
        index_max=2 ** (8 * index.size - signed) - 1,
        signed_strides=signed,
        handle=handle,
        extents=tuple(Field(*axis[1:3]) for axis in axes),
        strides=tuple(Field(*axis[3:5]) for axis in axes),
        origin=origin,
    )
    return _show_mdspan(element, mapping, layout, accessor), mapping, alignment, managed


def _read_accessor(subject: str, accessor: Type) -> tuple[Type, int, bool]:
    """Returns it under its public name, its alignment, and whether it needs managed memory."""
    if accessor.name == "cuda::std::default_accessor":
        return accessor, 1, False
    if accessor.name == "cuda::std::aligned_accessor":
        return accessor, accessor.arguments[1].number or 1, False
    scope, _, name = accessor.name.rpartition("::")
    if scope == "cuda" and (name := name.lstrip("_")) in _WRAPPING_ACCESSORS:
        inner, alignment, managed = _read_accessor(subject, accessor.arguments[0])
        return Type(f"cuda::{name}", (inner,)), alignment, managed or name == "managed_accessor"
    raise CompileError(
        f"{subject} is an mdspan with the accessor {accessor}, which cannot be filled from an array. "
        "Declare the default, aligned, restrict, device or managed accessor, and convert in the kernel."
    )


def _show_mdspan(element: str, mapping: Mapping, layout: str, accessor: Type) -> str:
    is_dynamic = all(extent is None for extent in mapping.static_extents)
    is_default = accessor.name == "cuda::std::default_accessor"
    if layout == VIEW_LAYOUT and is_dynamic and is_default:
        index = "" if mapping.index_max == 2**63 - 1 else f", {mapping.index_type}"
        return f"cuda_mdspan::view<{element}, {mapping.rank}{index}>"
    if is_dynamic:
        extents = f"dextents<{mapping.index_type}, {mapping.rank}>"
    else:
        sizes = ("dynamic_extent" if extent is None else str(extent) for extent in mapping.static_extents)
        extents = f"extents<{mapping.index_type}, {', '.join(sizes)}>"
    policies = (layout if is_default else f"{layout}, {accessor}").replace("cuda::std::", "")
    return f"mdspan<{element}, {extents}, {policies}>"
