"""The fields of a struct by name: those of the Python value that is given for it, and the path to each."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from cuda_mdspan._model.descriptions import brief
from cuda_mdspan._model.refusals import Refusal
from cuda_mdspan._model.signature import Form, Parameter


def field_names(value: Any) -> Sequence[str] | None:
    """Those of a dataclass or a named tuple. None for any other value."""
    if dataclasses.is_dataclass(type(value)):
        return [field.name for field in dataclasses.fields(value)]
    return getattr(value, "_fields", None) if isinstance(value, tuple) else None


def check_names(declared: Sequence[str], given: Collection[object]) -> None:
    faults = [f"lacks {name}" for name in declared if name not in given]
    faults += [f"has the unknown field {brief(name)}" for name in given if name not in declared]
    if faults:
        raise Refusal("field names", " and ".join(faults))


def path_to(parameter: Parameter, leaf: Parameter, offset: int) -> str | None:
    """Such as ".mass" or "[2].x", for the `leaf` that starts `offset` bytes into `parameter`."""
    if parameter is leaf:
        return ""
    for field in parameter.fields:
        index, within = divmod(offset - field.offset, field.size)
        is_inside = index == 0 or parameter.form is Form.ARRAY
        if is_inside and (rest := path_to(field, leaf, within)) is not None:
            return {Form.STRUCT: f".{field.name}", Form.ARRAY: f"[{index}]"}.get(parameter.form, "") + rest
    return None
