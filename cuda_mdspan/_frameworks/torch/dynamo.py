"""What dynamo traces of a launch. It leaves one call in its graph, or else breaks the graph and says why."""

import enum
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from cuda.core import LaunchConfig
from torch._dynamo import trace_rules

from cuda_mdspan._frameworks.torch import calls, recording, registry
from cuda_mdspan._frameworks.torch.arguments import NumPyScalar, open_argument
from cuda_mdspan._launch.native import KernelBase, read_config
from cuda_mdspan._model import trees
from cuda_mdspan._producers.libraries import TracedOutput

_IN_GRAPHS = (torch.Tensor, int, float, complex, str, type(None), torch.dtype)
_CONFIG_FIELDS = tuple(
    name for name, field in vars(LaunchConfig).items() if inspect.isgetsetdescriptor(field)
)
# After a graph break the eager launch calls into these, and dynamo would take that for the user's code.
for _name in ("_launch", "_producers", "_targets", "_catalog", "_tuning", "_frameworks.arrays"):
    trace_rules.add(f"cuda_mdspan.{_name}")


def launch(parts: tuple[Any, ...], args: tuple[object, ...], keywords: dict[str, object]) -> Any:
    kernel, configuration, stream = parts
    results = _add_to_graph(kernel, configuration, stream, args, keywords)
    if results is None:
        return _eagerly(recording.launch, kernel, configuration, stream, args, keywords)
    return recording.unpack(results)


def launch_with_config(native: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, object]) -> Any:
    # All the tensors are on the one stream, so `order_streams` has no effect.
    named = {name: value for name, value in keywords.items() if name != "order_streams"}
    if len(args) < 3:
        args = args + tuple([named.pop(name, None) for name in ("stream", "config", "kernel")[len(args) :]])
        keywords = {**named, "order_streams": keywords.get("order_streams", True)}
    stream, config, kernel = args[:3]
    results = None
    if isinstance(config, LaunchConfig) and isinstance(kernel, KernelBase):
        configuration = {name: getattr(config, name) for name in _CONFIG_FIELDS}
        results = _add_to_graph(kernel, configuration, stream, args[3:], named)
    return _eagerly(native, *args, **keywords) if results is None else recording.unpack(results)


def _add_to_graph(
    kernel: Any, configuration: Any, stream: object, args: Any, keywords: Any
) -> tuple[torch.Tensor, ...] | None:
    """Put the call into the graph and return its results, or return None if no graph can hold it."""
    if not recording.is_current(stream):
        return None
    values: list[Any] = []
    form = trees.flatten((configuration, args, keywords), values, open_argument)
    scalars, members, has_tensor = [], [], False
    for index, value in enumerate(values):
        if isinstance(value, np.ndarray) and value.ndim == 0:  # A NumPy scalar is such an array to dynamo.
            values[index] = torch.as_tensor(value)
            scalars.append(index)
        elif isinstance(value, torch.Tensor):
            has_tensor = True
        elif isinstance(value, enum.Enum) and not isinstance(value, float):  # A graph would lose its name.
            values[index] = value.value if isinstance(value, int) else value.name
            if isinstance(value, int) and value.name is not None:
                members.append((index, value.name))
        elif not isinstance(value, _IN_GRAPHS):
            if not isinstance(value, (type, np.dtype)):
                return None
            values[index] = _dtype_name(value)
    return _launch(kernel._key, form, tuple(scalars), tuple(members), *values) if has_tensor else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _dtype_name(dtype: Any) -> str:
    return str(np.dtype(dtype).name)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _launch(
    key: str, form: Any, scalars: tuple[int, ...], members: tuple[tuple[int, str], ...], *given: Any
) -> tuple[torch.Tensor, ...]:
    values = [NumPyScalar(value) if index in scalars else value for index, value in enumerate(given)]
    for index, name in members:
        values[index] = calls.int_member(name, values[index])
    configuration, args, keywords = trees.builder(form, output=TracedOutput._make)(values)
    if isinstance(configuration, dict):
        configuration = _from_config(**configuration)
    results = recording.launch(registry.find(key), configuration, None, args, keywords)
    return () if results is None else results if isinstance(results, tuple) else (results,)


def _from_config(grid: Any, block: Any, shmem_size: Any, **attributes: Any) -> tuple[Any, ...]:
    """Turn a LaunchConfig's fields into a configuration. It cannot hold the sizes, which may be symbols."""
    config = LaunchConfig(grid=1, block=1)
    for name, value in attributes.items():
        setattr(config, name, tuple(map(int, value)) if isinstance(value, tuple) else value)
    sizing, _, _, _, *others = read_config(config)
    if config.cluster is not None:
        grid = tuple(count * size for count, size in zip(grid, config.cluster, strict=True))
    return sizing, grid, block, shmem_size, *others


@torch.compiler.disable(  # type: ignore[untyped-decorator, no-untyped-call]
    reason="A cuda_mdspan launch goes into a graph if it has a Kernel, the current stream, and arguments "
    "that are torch tensors, numbers, None, or structs of those, with at least one tensor."
)
def _eagerly(function: Callable[..., Any], /, *args: object, **keywords: object) -> Any:
    return function(*args, **keywords)
