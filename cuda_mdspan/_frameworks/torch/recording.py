"""Turns a launch into calls of the operators, for whatever is tracing to record."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import is_fake

from cuda_mdspan._frameworks.arrays import Torch
from cuda_mdspan._frameworks.results import output
from cuda_mdspan._frameworks.torch import operators, trees, tuning
from cuda_mdspan._frameworks.torch.checking import Checked, Untraceable
from cuda_mdspan._frameworks.torch.operators import NumPyScalar
from cuda_mdspan._launch.native import TunerBase
from cuda_mdspan._launch.read import libraries
from cuda_mdspan._launch.read.libraries import TracedOutput
from cuda_mdspan._model.descriptions import type_name
from cuda_mdspan._model.errors import ArgumentError, LaunchError


@_disable_dynamo
def take_over(kernel: Any, configuration: tuple[Any, ...], stream: object, args: tuple[object, ...]) -> Any:
    """For a call that the native path has handed over, and would hand over again as it is."""
    if libraries.is_jit_tracing():
        raise ArgumentError(
            f"{kernel.name}(): torch.jit.trace would leave this launch out.\n"
            "Use torch.export or torch.compile, or launch it in the forward of a torch.autograd.Function."
        )
    if torch._C._are_functorch_transforms_active():
        raise _in_transform(kernel)
    return launch(kernel, configuration, stream, args, {})


@_disable_dynamo
def launch(
    kernel: Any,
    configuration: Any,
    stream: object,
    args: Any,
    keywords: Any,
    outside: Sequence[torch.Tensor] = (),
) -> Any:
    """Records the launch if torch is tracing, and otherwise makes it.

    A graph raises the version of each input that it may write. So a kernel that does not track its writes
    is refused where it would do that to one of `outside`, which autograd may have saved.
    """
    given: list[Any] = []
    trees.flatten((configuration, args, keywords), given, opens_outputs=True)
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise _in_transform(kernel)
    is_traced = libraries.is_tracing() or any(map(is_fake, tensors))
    try:
        args = kernel._by_position(args, keywords)
        if is_traced and isinstance(kernel, TunerBase):
            kernel, configuration = tuning.choose(kernel, args)
        values: list[Any] = []
        form = trees.flatten((configuration, args), values)
        if is_traced:
            return _record(kernel, stream, form, values, outside)
    except (ArgumentError, LaunchError) as error:
        if is_traced and not isinstance(error, Untraceable):
            raise Untraceable(str(error)) from None
        raise
    configuration, args = trees.builder(form)([_real(each) for each in values])
    return kernel._launcher(configuration, stream)(*args)


def is_current(stream: object) -> bool:
    """A graph runs on torch's current stream, and knows of no other."""
    return stream is None or (isinstance(stream, torch.Stream) and stream == torch.cuda.current_stream())


def unpack(results: tuple[torch.Tensor, ...]) -> Any:
    return results if len(results) > 1 else results[0] if results else None


def _is_alias(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(one, other))  # type: ignore[attr-defined]


def _in_transform(kernel: Any) -> Untraceable:
    return Untraceable(
        f"{kernel.name}() cannot be launched directly under torch.vmap or another transform of torch.func.\n"
        "Launch it in a torch.autograd.Function that has the transform's rule, such as a vmap method, "
        "or give the kernel a batch axis."
    )


def _real(value: Any) -> Any:
    if isinstance(value, TracedOutput):
        shape = (
            [_real(each) for each in value.shape]
            if isinstance(value.shape, (tuple, list))
            else _real(value.shape)
        )
        return output(shape, dtype=value.dtype, fill=_real(value.fill))
    if isinstance(value, NumPyScalar):
        return value.tensor.numpy(force=True)[()]
    return int(value) if isinstance(value, torch.SymInt) else value


def _record(
    kernel: Any, stream: object, form: Any, values: list[Any], outside: Sequence[torch.Tensor]
) -> Any:
    if not is_current(stream):
        raise Untraceable(
            f"{kernel.name}(): a traced launch runs on torch's current stream, and this one is given another "
            f"{type_name(stream)}.\nPass None, or launch it outside the traced function."
        )
    values = [bool(each) if isinstance(each, torch.SymBool) else each for each in values]
    if any(isinstance(values[index], NumPyScalar) for index in trees.indices(form[2][0])):
        raise Untraceable(f"{kernel.name}(): in a graph, give the grid and the block as Python integers.")
    checked = Checked(kernel, form, values)
    if not checked.tracks_writes and any(_is_alias(a, b) for a in checked.written for b in outside):
        raise Untraceable(
            f"{kernel.name}() may write an input of the graph, and does not track its writes.\n"
            "Declare const what it only reads, and make its Module with track_writes=True."
        )
    fills = [values[place].fill for place in checked.results.values()]
    inputs = [*checked.tensors, *(fill for fill in fills if isinstance(fill, torch.Tensor))]
    if not inputs:
        raise Untraceable(f"{kernel.name}() is given no tensor, so a graph cannot hold it.")
    results = []
    for (leaf, place), fill in zip(checked.results.items(), fills, strict=True):
        values[place] = _fill(_follow(kernel, checked.allocate(leaf, inputs[0].device), inputs), fill)
        results.append(values[place])
    _call(kernel, form, values, [*checked.written, *results], inputs[0].device)
    return unpack(tuple(results))


def _follow(kernel: Any, result: torch.Tensor, inputs: list[torch.Tensor]) -> Any:
    """An exported program may yet be given inputs that need a gradient."""
    is_exporting = torch.compiler.is_exporting()
    followed = [each for each in inputs if is_exporting or (each.requires_grad and torch.is_grad_enabled())]
    followed = [each for each in followed if each.is_floating_point() or each.is_complex()]
    return operators.result(result, followed, kernel.name) if followed else result


def _fill(result: torch.Tensor, fill: Any) -> torch.Tensor:
    if isinstance(fill, (torch.SymFloat, NumPyScalar)):
        result.detach().copy_(_as_tensor(fill))
    elif fill is not None:
        Torch(result.device).fill(result.detach() if result.requires_grad else result, fill)
    return result


def _as_tensor(number: Any) -> torch.Tensor:
    """torch.compile keeps a float variable only where it meets a tensor in arithmetic."""
    if isinstance(number, NumPyScalar):
        return number.tensor
    product: torch.Tensor = torch.ones((), dtype=torch.float64, device="cpu") * number
    return product


def _call(
    kernel: Any, form: Any, values: list[Any], changed: list[torch.Tensor], device: torch.device
) -> None:
    lists: dict[str, list[Any]] = {"written": [], "read": [], "integer": [], "scalar": []}
    sources: list[tuple[str, Any]] = []
    for index, value in enumerate(values):
        source, entry = "constant", None
        if isinstance(value, torch.Tensor):
            # A compiler may hand the kernel a copy of what it writes, which must stay the one array.
            first = next(at for at, each in enumerate(values) if each is value)
            is_written = any(value is each for each in changed)
            source, entry = ("same", first) if first < index else ("written" if is_written else "read", None)
            lists.get(source, []).append(value)
        elif isinstance(value, torch.SymInt):
            source = "integer"
            lists[source].append(value)
        elif isinstance(value, (torch.SymFloat, NumPyScalar)):
            source = "numpy" if isinstance(value, NumPyScalar) else "float"
            lists["scalar"].append(_as_tensor(value))
        elif (entry := operators.encode_constant(value)) is NotImplemented:
            raise Untraceable(
                f"{kernel.name}() is given a {type_name(value)}, which a graph of torch cannot hold.\n"
                "Pass tensors and numbers, or launch it outside the traced function."
            )
        sources.append((source, entry))
    written, read, integers, scalars = lists.values()
    is_fenced = not written or kernel._origin().writes_variables  # Its arguments do not show all its effects.
    call = operators.encode_call(kernel._key, form, sources + [("written", None)] * is_fenced)
    is_on_host = any(each.device.type == "cpu" for each in (*written, *read, *scalars))
    if is_fenced:
        written.append(operators.fence([], device))
    if is_on_host:
        operators.launch_uncaptured(call, written, read, integers, scalars)
    elif integers or scalars:
        operators.launch(call, written, read, integers, scalars)
    else:
        operators.launch_tensors(call, written, read)
    if is_fenced:
        operators.fence(written[-1:], device)
