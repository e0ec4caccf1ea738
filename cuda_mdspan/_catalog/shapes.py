"""`shapes=`: read from what the user wrote, and merged into a signature."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence

from cuda_mdspan._messages.extents import SHAPE
from cuda_mdspan._messages.values import brief, type_name
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.expressions import Malformed, read_extent, split_shape
from cuda_mdspan._model.signature import MAX_RANK, Axis, Form, Parameter, Signature, spell_axes
from cuda_mdspan._model.traits import Sort, Traits

Axes = tuple[Axis, ...]
#: Each path with its axes, sorted, so that equal shapes are equal keys.
Shapes = tuple[tuple[str, Axes], ...]


def read_shapes(shapes: object) -> Shapes:
    if not isinstance(shapes, Mapping | None):
        raise ArgumentError(f"shapes must be a dict such as {{'x': 'm n'}}, not {type_name(shapes)}.")
    for path in shapes or ():
        if not isinstance(path, str) or not all(map(str.isidentifier, path.split("."))):
            raise ArgumentError(f"The keys of shapes are names of parameters, and {brief(path)} is none.")
    return tuple((path, _read_axes(path, shape)) for path, shape in sorted((shapes or {}).items()))


def _read_axes(path: str, shape: object) -> Axes:
    def refuse(fault: str) -> ArgumentError:
        return ArgumentError(
            f"shapes[{path!r}] is {brief(shape)}, which {fault}.\n"
            f"A shape lists expressions, _ and at most one ..., as in '... width/2 3'. {SHAPE}"
        )

    def read(word: object) -> Axis:
        if word is ... or word is None:
            return word
        if isinstance(word, str):
            try:
                return None if word == "_" else ... if word == "..." else read_extent(word)
            except Malformed as fault:
                raise refuse(f"holds {brief(word)}, and that {fault}") from None
        if isinstance(word, numbers.Integral) and not isinstance(word, bool) and 0 <= int(word) < 2**63:
            return int(word)
        raise refuse(f"holds {brief(word)}")

    if not isinstance(shape, str | list | tuple | numbers.Integral):
        raise refuse("is no shape")
    words = split_shape(shape) if isinstance(shape, str) else shape
    axes = tuple(map(read, words if isinstance(words, list | tuple) else [words]))
    if axes.count(...) > 1:
        raise refuse("has ... twice")
    if len(axes) - axes.count(...) > MAX_RANK:
        raise refuse(f"has more than {MAX_RANK} axes")
    return axes


def apply_shapes(kernel: str, signature: Signature, shapes: Shapes) -> Signature:
    """Merge shapes into a signature that has its names. What a template leaves open takes any shape."""
    try:
        found = {path: _find(signature, path) for path, _ in shapes}
        rules = _resolve_ellipsis(dict(shapes), found)
        merged = {path: _merge(path, axes, found[path]) for path, axes in rules.items()}
        result = Signature(_rewrite(signature, "", merged, rules))
        _check_static_extents(result)
    except ArgumentError as error:
        raise ArgumentError(f"{kernel}(): {error}") from None
    return result


def with_output_ranks(
    call: Sequence[Traits], names: Sequence[str | None], shapes: Shapes
) -> tuple[Traits, ...]:
    """Give each output that has no shape the rank of its rule, from which a template may be inferred."""
    rules = [dict(shapes).get(name or "") for name in names] + [None] * len(call)
    pairs = list(zip(call, rules, strict=False))
    spare = [
        each.rank - len(axes) for each, axes in pairs if each.sort is Sort.ARRAY and axes and ... in axes
    ]

    def ranked(traits: Traits, axes: Axes | None) -> Traits:
        if (
            traits.sort is not Sort.OUTPUT
            or traits.shape is not None
            or axes is None
            or (... in axes and not spare)
        ):
            return traits
        rank = max(len(axes) + (spare[0] if ... in axes else 0), 0)
        return traits._replace(rank=rank, shape=None if rank else ())

    return tuple(ranked(*pair) for pair in pairs)


def _held(parameter: Parameter) -> Parameter:
    """Find what a shape applies to: an optional's value, an array's item, or else the parameter."""
    return _held(parameter.fields[0]) if parameter.form in (Form.OPTIONAL, Form.ARRAY) else parameter


def _find(among: Sequence[Parameter], path: str) -> Parameter:
    steps = path.split(".")
    for depth, step in enumerate(steps):
        by_name = {each.name: _held(each) for each in among if each.name}
        if step not in by_name:
            what = f"field of {'.'.join(steps[:depth])}" if depth else "parameter"
            known = f"The names are: {', '.join(by_name)}." if by_name else "No names are known."
            raise ArgumentError(f"shapes has the key {path!r}, but {step} is no {what}. {known}")
        found = by_name[step]
        if found.form is Form.UNKNOWN:
            return found
        among = found.fields
    if found.form not in (Form.MDSPAN, Form.POINTER, Form.SAMPLER):
        raise ArgumentError(f"shapes has the key {path!r}, but that is {found}, which takes no array.")
    return found


def _resolve_ellipsis(rules: dict[str, Axes], found: dict[str, Parameter]) -> dict[str, Axes]:
    """Check the ranks. Where `...` covers axes that C++ names, spell it out, to keep both rules."""
    covered: dict[str, Axes] = {}
    for path, axes in rules.items():
        if not (mapping := found[path].mapping):
            continue
        spare = mapping.rank - len(axes) + axes.count(...)
        if spare < 0 or (spare and ... not in axes):
            raise ArgumentError(
                f"shapes[{path!r}] is {spell_axes(axes)!r}, but {path} has rank {mapping.rank}."
            )
        if ... in axes:
            covered[path] = (found[path].axes or (None,) * mapping.rank)[axes.index(...) :][:spare]
    if len({len(axes) for axes in covered.values()}) > 1:
        counts = " and ".join(f"{len(axes)} of {path}" for path, axes in covered.items())
        raise ArgumentError(f"in shapes, ... must stand for the same axes, but it covers {counts}.")
    names = [
        [axis for axis in column if isinstance(axis, str)] for column in zip(*covered.values(), strict=True)
    ]
    if not any(names):
        return rules
    spelled = tuple(column[0] if column else f"...[{at}]" for at, column in enumerate(names))
    return {path: _replace_ellipsis(axes, spelled) for path, axes in rules.items()}


def _replace_ellipsis(axes: Axes, replacement: Axes) -> Axes:
    return tuple(each for axis in axes for each in (replacement if axis is ... else [axis]))


def _aligned(axes: Axes, rank: int) -> list[int | None]:
    """List the mdspan's axis for each entry of a rule, and None for the `...`."""
    split = axes.index(...) if ... in axes else len(axes)
    return [at if at < split else None if at == split else rank - len(axes) + at for at in range(len(axes))]


def _merge(path: str, axes: Axes, parameter: Parameter) -> Axes:
    if not (mapping := parameter.mapping):
        return axes
    merged = []
    for axis, at in zip(axes, _aligned(axes, mapping.rank), strict=True):
        own = parameter.axes[at] if parameter.axes and at is not None else None
        fixed = mapping.static_extents[at] if at is not None and isinstance(axis, int) else None
        declared = own if isinstance(own, str) else fixed
        if axis is not None and declared not in (None, axis):
            raise ArgumentError(
                f"shapes[{path!r}] is {spell_axes(axes)!r}, "
                f"but the kernel declares axis {at} of {path} as {declared!r}."
            )
        merged.append(own if axis is None else axis)
    return tuple(merged)


def _rewrite(
    parameters: Sequence[Parameter], prefix: str, merged: dict[str, Axes], rules: dict[str, Axes]
) -> Iterator[Parameter]:
    # An integer in a struct answers only to that struct's arrays, since each struct may have its own n.
    names = {axis for path, axes in rules.items() if path.startswith(prefix) for axis in axes}

    def rewrite(parameter: Parameter, path: str) -> Parameter:
        if parameter.form in (Form.OPTIONAL, Form.ARRAY):
            fields = (rewrite(parameter.fields[0], path), *parameter.fields[1:])
        else:
            fields = tuple(_rewrite(parameter.fields, f"{path}.", merged, rules))
        return dataclasses.replace(parameter, fields=fields, axes=merged.get(path, parameter.axes))

    for each in parameters:
        number = each.fields[0] if each.form is Form.OPTIONAL else each
        if number.is_integer and each.name and each.name in names:
            extent = dataclasses.replace(number, extent_name=each.name)
            yield extent if number is each else dataclasses.replace(each, fields=(extent, each.fields[1]))
        else:
            yield rewrite(each, f"{prefix}{each.name}")


def _check_static_extents(signature: Signature) -> None:
    """Refuse a name that stands for two different static extents, since no call could succeed."""
    seen: dict[str, int] = {}
    for parameter in signature.walk():
        if parameter.mapping and parameter.axes:
            for axis, at in zip(
                parameter.axes, _aligned(parameter.axes, parameter.mapping.rank), strict=True
            ):
                extent = None if at is None else parameter.mapping.static_extents[at]
                if isinstance(axis, str) and extent is not None and seen.setdefault(axis, extent) != extent:
                    raise ArgumentError(
                        f"in shapes, {axis} names the static extents {seen[axis]} and {extent}."
                    )
