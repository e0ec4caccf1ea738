"""Checks a call on the sizes that torch is tracing with, and gives its results the symbols behind those."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental import symbolic_shapes

from cuda_mdspan._frameworks.arrays import Torch, element_of
from cuda_mdspan._frameworks.results import output, read_shape
from cuda_mdspan._frameworks.torch.arguments import AnyOutput, NumPyScalar, open_unless_output
from cuda_mdspan._frameworks.torch.graph_inputs import Untraceable
from cuda_mdspan._frameworks.tracing import Described, Result, make_up_address
from cuda_mdspan._launch.native import Abstract, Output, Trace
from cuda_mdspan._model import trees
from cuda_mdspan._model.elements import Kind
from cuda_mdspan._model.expressions import Expression, is_computed, parse
from cuda_mdspan._model.refusals import Refusal
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._producers.libraries import refuse_unreadable

_ANY_SIZE = 64  # For one that depends on data. The launch checks the real one.
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_hint = getattr(symbolic_shapes, "optimization_hint", None) or symbolic_shapes.size_hint  # type: ignore[attr-defined]


class _Size(int):
    """Stands for a symbolic integer in the check, with the value that it has in the call being traced."""

    symbol: torch.SymInt
    place: int


class Checked:
    """Checks a call, and sorts its values. `form` and `values` are those of (configuration, args)."""

    def __init__(self, kernel: Any, configuration: Any, args: Any) -> None:
        given: list[Any] = []
        self._name, self.form = kernel.name, trees.flatten((configuration, args), given, open_unless_output)
        self.values: list[Any] = [bool(each) if isinstance(each, torch.SymBool) else each for each in given]
        if any(isinstance(given[index], NumPyScalar) for index in trees.indices(self.form[2][0])):
            raise Untraceable(f"{kernel.name}(): in a graph, give the grid and the block as Python integers.")
        self._storages: dict[object, int] = {}
        described = [self._describe(*each) for each in enumerate(self.values)]
        configuration, args = trees.builder(self.form)(described)
        self.trace = Trace(kernel._launcher(configuration, None), args)
        self._leaves = [(value, parameter) for value, parameter, _, _ in self.trace.leaves()]
        #: The place among `values` of each result, by its leaf.
        self.results: dict[int, int] = {}
        self.tensors: list[torch.Tensor] = []
        self.written: list[torch.Tensor] = []
        #: The places of the symbolic integers whose parameters can hold more than an int64.
        self.wide: set[int] = set()
        for leaf, (value, parameter) in enumerate(self._leaves):
            if not isinstance(value, Abstract):
                self._check_number(value, parameter)
            elif isinstance(value.source, Result):
                self.results[leaf] = value.source.place
            else:
                self.tensors.append(value.source)
                self.written += [value.source] * parameter.writable
                _fix_static_extents(value.source, parameter)
        if any(isinstance(each, NumPyScalar) for each in self.values):
            for name, (leaf, _, _) in self.trace.extents().items():
                if leaf >= 0 and isinstance(self._leaves[leaf][0], np.generic):
                    raise self._refusal(f"is given the extent {name} as a NumPy scalar, and not an int")
        if self.trace.function.stored:
            raise self._refusal("may reach arrays through its module's variables, which a graph cannot see")

    def allocate(self, leaf: int, device: torch.device) -> torch.Tensor:
        """Allocate a result with torch's own operators, so that the graph does."""
        value, parameter = self._leaves[leaf]
        try:
            allocator = Torch(device).allocator(parameter, _given_dtype(self.values[self.results[leaf]]))
        except Refusal:
            raise self._refusal(
                f"has an output() of {value.info.element}, for which torch has no dtype"
            ) from None
        shape = tuple(self._shape(leaf)[: len(value.info.shape) - bool(allocator.lanes)])
        result: torch.Tensor = allocator.function(shape)
        return result

    def _describe(self, place: int, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            try:
                refuse_unreadable(value)
                sizes, strides = ([_value(each) for each in some] for some in (value.shape, value.stride()))
                return Abstract(
                    element_of(value.dtype), sizes, strides, source=value, address=self._address(value)
                )
            except Refusal:
                raise self._refusal("is given a sparse tensor, or a lazy conjugation or negation") from None
        if isinstance(value, AnyOutput):
            shape = _given_shape(value)
            if any(isinstance(each, (NumPyScalar, torch.Tensor)) for each in shape or ()):
                raise self._refusal("has an output() whose shape is not made of Python integers")
            given = output(shape and [_value(each) for each in shape], dtype=_given_dtype(value))
            fill = self._describe(place, value.fill)
            return Output(lambda *_: Described(place), given.shape, given.dtype, given.element, fill)
        if isinstance(value, torch.SymInt):
            size = _Size(_value(value))
            size.symbol, size.place = value, place
            return size
        if isinstance(value, NumPyScalar):
            return np.dtype(str(value.tensor.dtype).removeprefix("torch.")).type(1)
        return 0.0 if isinstance(value, torch.SymFloat) else value

    def _address(self, tensor: Any) -> int | None:
        # Functionalization moves tensors, and comes after dynamo's check. The launch checks again anyway.
        if isinstance(tensor, FunctionalTensor) or symbolic_shapes.free_unbacked_symbols(tensor):
            return None
        return make_up_address(self._storages, tensor, _value(tensor.storage_offset()))

    def _check_number(self, value: Any, parameter: Parameter) -> None:
        if parameter.form is Form.POINTER and value is not None and value != 0:
            raise self._refusal("is given an address, and a graph cannot see what lies there")
        if (
            isinstance(value, _Size)
            and parameter.element.size >= 8
            and parameter.element.kind is not Kind.INT
        ):
            self.wide.add(value.place)

    def _refusal(self, fault: str) -> Untraceable:
        return Untraceable(f"{self._name}() {fault}.\nChange that, or launch it outside the traced function.")

    def _shape(self, leaf: int) -> Sequence[Any]:
        value, parameter = self._leaves[leaf]
        if not isinstance(value.source, Result):
            return tuple(value.source.shape)
        if (given := _given_shape(self.values[value.source.place])) is not None:
            return [self._size(each) if isinstance(each, str) else each for each in read_shape(given)]
        shape: list[Any] = []
        for axis in parameter.axes or ():
            if axis is Ellipsis:
                source, first, count = self.trace.extents()["..."]
                shape += self._shape(source)[first : first + count]
            else:
                shape.append(self._size(axis) if isinstance(axis, str) else value.info.shape[len(shape)])
        return [*shape, *value.info.shape[len(shape) :]]

    def _size(self, text: str) -> Any:
        return self._compute(parse(text)) if is_computed(text) else self._extent(text)

    def _compute(self, expression: Expression) -> Any:
        """Restate an expression on torch's symbols. The check has evaluated it for their present values."""
        if not isinstance(expression, tuple):
            return expression if isinstance(expression, int) else self._extent(expression)
        sign, left, right = expression[0], self._compute(expression[1]), self._compute(expression[2])
        if sign in _ARITHMETIC:
            return _ARITHMETIC[sign](left, right)
        if _value(right) < 0:
            left, right = -left, -right
        torch._check(right > 0)  # type: ignore[no-untyped-call]
        return (left + right - 1 if sign == "cdiv" else left) // right

    def _extent(self, name: str) -> Any:
        leaf, axis, number = self.trace.extents()[name]
        if leaf < 0:
            return number
        value, parameter = self._leaves[leaf]
        if not isinstance(value, Abstract):
            return value.symbol if isinstance(value, _Size) else number
        if isinstance(value.source, Result) and _given_shape(self.values[value.source.place]) is None:
            return number  # A static extent gave it.
        if parameter.form is not Form.MDSPAN and parameter.axes == (name,):
            size = value.info.element.size
            return math.prod(self._shape(leaf)) * size // (parameter.element.size or size)
        return self._shape(leaf)[axis]


def _value(size: Any) -> Any:
    """Read a symbol's present value. That adds no guard, so the graph serves other values too."""
    return _hint(size, fallback=_ANY_SIZE) if isinstance(size, torch.SymInt) else size


def _fix_static_extents(tensor: torch.Tensor, parameter: Parameter) -> None:
    """Tie the graph to static extents, which a template and so the results may have taken from this call."""
    for axis, extent in enumerate(parameter.mapping.static_extents if parameter.mapping else ()):
        if extent is not None:
            torch._check(tensor.shape[axis] == extent)  # type: ignore[no-untyped-call]


def _is_array(fill: Any) -> bool:
    return isinstance(fill, (torch.Tensor, np.ndarray))


def _given_shape(given: AnyOutput) -> list[Any] | None:
    if given.shape is None:
        return list(given.fill.shape) if _is_array(given.fill) else None
    if isinstance(given.shape, str):
        return list(read_shape(given.shape))
    return list(given.shape) if isinstance(given.shape, Sequence) else [given.shape]


def _given_dtype(given: AnyOutput) -> Any:
    return given.fill.dtype if given.dtype is None and _is_array(given.fill) else given.dtype
