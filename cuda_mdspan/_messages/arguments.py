"""The errors for a call's arguments. `rules.py` has the wording of each rule."""

from collections.abc import Collection, Sequence

from cuda_mdspan._messages import rules
from cuda_mdspan._messages.values import brief, describe
from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.refusals import Refusal
from cuda_mdspan._model.signature import Form, Parameter, Signature

_FROM_CORE = "Declare the parameter types with cuda_mdspan.Kernel.from_core(kernel, parameters)."


def explain(
    subject: str, parameter: Parameter | None, value: object, array: ArrayInfo | None, refusal: Refusal
) -> ArgumentError:
    """The error for a refused `value`. `subject` says which it is, as in "blur(): argument 2"."""
    came = describe(value, array)
    if unreadable := rules.unreadable(refusal.rule, refusal.facts, value):
        fault, fix = unreadable
        declared = f" is declared {parameter}, but" if parameter else ":"
        return ArgumentError(f"{subject}{declared} this {came} {fault}.\n{fix}")
    assert parameter is not None
    needs, fault, fix = rules.unsuited(refusal.rule, refusal.facts, value, parameter, array)
    if parameter.form is Form.UNKNOWN:
        return ArgumentError(
            f"{subject} has {parameter.size} bytes and a type that is not known, so it needs {needs}, "
            f"but this {came} {fault}.\n{(fix + ' ') * (refusal.rule == 'untyped number')}{_FROM_CORE}"
        )
    return ArgumentError(
        f"{subject} is declared {parameter}, which needs {needs}, but this {came} {fault}.\n{fix}"
    )


def unknown_keyword(
    kernel: str, keyword: str, names: tuple[str | None, ...], template_names: tuple[str, ...] = ()
) -> ArgumentError:
    known = f"Its parameters are: {', '.join(name or '(no name)' for name in names) or 'not known'}."
    known += f" Its template parameters are: {', '.join(template_names)}." * bool(template_names)
    is_ours = keyword in ("stream", "shmem_size", "shared_mem", "grid", "block")
    hint = " A stream and shared memory go in the brackets, or to forall or grid_stride." * is_ours
    return ArgumentError(f"{kernel}() got an unexpected keyword argument {keyword!r}.\n{known}{hint}")


def missing_argument(kernel: str, signature: Signature, position: int) -> ArgumentError:
    name = signature.with_names()[position].name
    return ArgumentError(f"{kernel}() is missing required argument {position + 1}: {name or 'unnamed'!r}.")


def wrong_count(name: str, signature: Signature, args: tuple[object, ...]) -> ArgumentError:
    """The error for too few or too many arguments."""
    bundled = len(args) == 1 and isinstance(args[0], (tuple, list))
    hint = "\nPass the arguments one by one: *args." if bundled else ""
    takes = f"{len(signature)} argument{'s' * (len(signature) != 1)}"
    given = f"{len(args)} {'was' if len(args) == 1 else 'were'} given"
    missing = [repr(each.name) for each in signature.with_names()[len(args) :] if each.name]
    lacks = f" It is missing {', '.join(missing)}." if missing and not bundled else ""
    return ArgumentError(f"{name}({signature}) takes {takes}, but {given}.{lacks}{hint}")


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
