"""Asks the compiler what a kernel takes, through `detail/reflect/reflect.cuh`, and reads its answers."""

import enum
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import MAX_RANK, Field, Form, Layout, Mapping, Parameter, Signature
from cuda_mdspan._reflect import elf
from cuda_mdspan._reflect.names import demangle, for_display, split_template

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
_WRAPPING_ACCESSORS = ("cuda::restrict_accessor", "cuda::device_accessor", "cuda::managed_accessor")
_VECTOR_LANES = {
    **{name: name for name in ("short", "int", "long", "float", "double", "__half", "__nv_bfloat16")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "char": "signed char",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
_SYMBOL = re.compile(r"_ZN.*?11cuda_mdspan6detail7reflectL?(7numbers|5names)ILi(\d+)ELi(n?\d+)E")
_HEAD = struct.Struct("<6q")
_SPAN_MARK = 0x5A5A5A5A


class _Form(enum.IntEnum):
    VALUE = 0
    POINTER = 1
    MDSPAN = 2
    SPAN = 3
    REFERENCE = 4


class Answer(NamedTuple):
    """What the compiler said of one parameter."""

    names: list[str]
    numbers: bytes


class Variable(NamedTuple):
    """A `__device__` or `__constant__` variable: an array of `shape` items, or with no shape one item."""

    item: Parameter
    shape: tuple[int, ...]
    is_const: bool


def ask_kernels(pointer_types: Iterable[str]) -> str:
    """Code that asks about each function pointer type in turn."""
    return _ask("ask_kernel", pointer_types)


def ask_variable(name: str) -> str:
    """An explicit instantiation may name a private member, such as a class's constant."""
    answer, subject = f"{NAMESPACE}::ask_variable", f"decltype(::{name})"
    return (
        f"template <class CudaMdspanT> __device__ {answer}<0, CudaMdspanT> cuda_mdspan_question{{}};\n"
        f"template __device__ {answer}<0, {subject}> cuda_mdspan_question<{subject}>;\n"
    )


def _ask(question: str, types: Iterable[str]) -> str:
    return "".join(
        f"__device__ {NAMESPACE}::{question}<{number}, {subject}> cuda_mdspan_question_{number}{{}};\n"
        for number, subject in enumerate(types)
    )


def read_answers(code: bytes) -> dict[int, list[Answer]]:
    """The parameters of each question that was answered, by its number."""
    names: dict[int, dict[int, list[str]]] = defaultdict(dict)
    numbers: dict[tuple[int, int], bytes] = {}
    for symbol in elf.symbols(code):
        if not (found := _SYMBOL.match(symbol.name)):
            continue
        question, position = int(found[2]), int(found[3].replace("n", "-"))
        if found[1] == "7numbers":
            numbers[question, position] = symbol.read(code)
        else:
            text = demangle(symbol.name) or ""
            names[question][position] = (split_template(text)[1] or [])[2:]
    return {
        question: [Answer(found[at], numbers.get((question, at), b"")) for at in range(len(found) - 1)]
        for question, found in names.items()
    }


def to_signature(kernel: str, answers: list[Answer]) -> Signature:
    return Signature(
        to_parameter(f"{kernel}(): parameter {position}", answer)
        for position, answer in enumerate(answers, 1)
    )


def to_variable(name: str, answers: list[Answer]) -> Variable:
    is_const, *extents = split_template(for_display(answers[1].names[0]))[1] or []
    item = to_parameter(f"The variable {name}", answers[0])
    return Variable(item, tuple(map(int, extents)), is_const == "true")


def to_parameter(subject: str, answer: Answer) -> Parameter:
    form, size, is_trivial, element_size, alignment, is_const = _HEAD.unpack_from(answer.numbers)
    # A name that is too long to demangle can only be that of a struct.
    shown, element_type, plain = answer.names or ["struct"] * 3
    shown, element_type = for_display(shown), for_display(element_type)
    element = to_element(plain, element_size)
    if form == _Form.REFERENCE:
        raise CompileError(f"{subject} is the reference {shown}. Declare a value, a pointer or an mdspan.")
    if form == _Form.POINTER:
        return Parameter(shown, size, Form.POINTER, element, element_type, alignment, not is_const)
    body = answer.numbers[_HEAD.size :]
    managed = False
    if form == _Form.MDSPAN:
        shown, mapping, promised, managed = _read_mdspan(subject, answer.names, body)
        alignment = max(alignment, promised)
    elif form == _Form.SPAN and shown.startswith("cuda::std::span<"):
        shown, mapping = _read_span(shown, body)
    elif form == _Form.SPAN or (element.kind is Kind.RECORD and not element.lanes):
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


def to_element(name: str, size: int) -> Element:
    """The element for a demangled type that has no qualifiers and is no enum."""
    if name in CXX_NUMBERS:
        return CXX_NUMBERS[name]
    if size == 0:
        return Element(Kind.OPAQUE, 1)
    if name.endswith("*") or ("(*)" in name and name.endswith((")", "]", "noexcept"))):
        return Element(Kind.BYTE, size)
    if name == "dim3":
        name = "uint3"
    if (vector := re.fullmatch(r"(\w+?)([1-4])(?:_16a|_32a)?", name)) and vector[1] in _VECTOR_LANES:
        element = CXX_NUMBERS[_VECTOR_LANES[vector[1]]].times(int(vector[2]))
    elif (row := re.fullmatch(r"(.+) \[(\d{1,4})\]", name)) and row[1] in CXX_NUMBERS:
        element = CXX_NUMBERS[row[1]].times(int(row[2]))
    else:
        return Element(Kind.RECORD, size)
    return element if element.size == size else Element(Kind.RECORD, size)


def _read_span(shown: str, sample: bytes) -> tuple[str, Mapping]:
    element, extent = split_template(shown)[1] or []
    element = for_display(element)
    if extent == "dynamic_extent":
        count_at = 8 * struct.unpack("<2Q", sample).index(_SPAN_MARK)
        shown, static, handle, count = f"span<{element}>", None, Field(8 - count_at, 8), Field(count_at, 8)
    else:
        shown, static, handle, count = f"span<{element}, {extent}>", int(extent), Field(0, 8), Field()
    return shown, Mapping(
        Layout.RIGHT, (static,), "size_t", 2**64 - 1, False, handle, (count,), (Field(),), Field()
    )


def _read_mdspan(subject: str, names: list[str], body: bytes) -> tuple[str, Mapping, int, bool]:
    """Returns the type's name, its mapping, its accessor's alignment, and whether it needs managed memory."""
    if not names:
        raise CompileError(f"{subject} is an mdspan whose type has a name too long to read.")
    element, index_type, layout, accessor = split_template(names[0])[1] or []
    accessor = re.sub(r"cuda::__(\w+_accessor<)", r"cuda::\1", for_display(accessor))
    words = struct.unpack(f"<{len(body) // 8}q", body)
    handle, origin = Field(*words[0:2]), Field(*words[2:4])
    axes = [words[start : start + 5] for start in range(4, len(words) - 5, 5)]
    alignment = _accessor_alignment(subject, accessor)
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
    shown = _show_mdspan(for_display(element), mapping, layout, accessor)
    return shown, mapping, alignment, "cuda::managed_accessor<" in accessor


def _accessor_alignment(subject: str, accessor: str) -> int:
    name, arguments = split_template(accessor)
    if name == "cuda::std::default_accessor":
        return 1
    if name == "cuda::std::aligned_accessor" and arguments:
        return int(arguments[1])
    if name in _WRAPPING_ACCESSORS and arguments:
        return _accessor_alignment(subject, arguments[0])
    raise CompileError(
        f"{subject} is an mdspan with the accessor {accessor}, which cannot be filled from an array. "
        "Declare the default, aligned, restrict, device or managed accessor, and convert in the kernel."
    )


def _show_mdspan(element: str, mapping: Mapping, layout: str, accessor: str) -> str:
    is_dynamic = all(extent is None for extent in mapping.static_extents)
    is_default = accessor.startswith("cuda::std::default_accessor<")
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
