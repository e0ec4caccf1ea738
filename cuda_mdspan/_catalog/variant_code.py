"""Writes the kernel of a variant, which `detail/variant.cuh` describes. Only numbers come from the call."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection

from cuda_mdspan._model.facts import Fact, Field
from cuda_mdspan._reflect.outline import Outline
from cuda_mdspan._reflect.reflection import spell_parameter

_DETAIL = "::cuda_mdspan::detail"
_HELPERS = f"{_DETAIL}::variant"
_INT = f"{_HELPERS}::int32_"
_HINT = "__device__ __forceinline__ bool cuda_mdspan::detail::variant::{}() {{ return {}; }}"
# It gives threadIdx no bound. With one, a loop that starts there counts in 64 bits, and is not unrolled.
_BLOCK = "CUDA_MDSPAN_ASSUME(blockDim.x == {} && blockDim.y == {} && blockDim.z == {});"


def variant_name(kernel: str) -> str:
    """Name a kernel's variant. Profilers show the last part, which is the user's."""
    return "cuda_mdspan_variant::" + re.sub(r"<.*", "", kernel, flags=re.DOTALL).rpartition(":")[2].strip()


def write_variant(kernel: str, address: str, count: int, general: Outline, facts: Collection[Fact]) -> str:
    """Write a kernel that tells the compiler `facts`, and calls the function at `address`.

    That has `count` parameters.
    """
    body = _Body(facts)
    namespace, _, name = variant_name(kernel).partition("::")
    changed = {field.position for field in body.fields}
    parameters = (
        f"{'' if at in changed else 'CUDA_MDSPAN_UNCHANGED '}{spell_parameter(address, at)} p{at}_"
        for at in range(count)
    )
    return "\n".join(
        [
            _HINT.format("may_pack_", int(_may_pack(facts))),
            _HINT.format("only_adds_", int(general.only_adds)),
            f"namespace {namespace} {{",
            f"CUDA_MDSPAN_KERNEL {general.spell_attributes()} void {name}({', '.join(parameters)}) {{",
            *body.lines,
            f"({address})({', '.join(f'p{at}_' for at in range(count))});",
            "}}\n",
        ]
    )


def _may_pack(facts: Collection[Fact]) -> bool:
    """Tell whether the extent of every axis with a stride of 1 is known, or known to be whole packs."""
    units = {each.field for each in facts if each.kind == "equals" and each.values == (1,)}
    known = {
        each.field
        for each in facts
        if each.kind == "multiple" or (each.kind == "equals" and isinstance(each.values[0], int))
    }
    shapes = (each.values for each in facts if each.kind == "narrow" and len(each.values) > 2)
    axes = (axis for values in shapes for axis in zip(values[::2], values[1::2], strict=True))
    return all(isinstance(extent, int) or extent in known for extent, stride in axes if stride in units)


class _Body:
    """Holds the statements that replace each field with the best expression for it."""

    def __init__(self, facts: Collection[Fact]) -> None:
        self.lines: list[str] = []
        self.fields = defaultdict[Field, list[Fact]](list)
        for fact in sorted(facts, key=repr):
            if fact.field is not None:
                self.fields[fact.field].append(fact)
        self._define = functools.cache(self._define_once)
        for field in list(self.fields):
            self._define(field)
        for kind, _, values in sorted((fact for fact in facts if fact.field is None), key=repr):
            self.lines.append(_BLOCK.format(*values) if kind == "block" else self._spell_narrow(values))

    def _spell_narrow(self, numbers: tuple[int | Field, ...]) -> str:
        span, count, names = "0", "1", [*map(self._define, numbers)]
        for extent, stride in zip(names[::2], names[1::2], strict=True):
            span = f"{_DETAIL}::add_axis({span}, {extent}, {stride})"
            count = f"{_DETAIL}::count_axis({count}, {extent})"
        tests = [f"fits_int({span})", f"fits_box({span})", f"fits_box({count})"]
        return "\n".join(f"CUDA_MDSPAN_ASSUME({_DETAIL}::{test});" for test in tests)

    def _define_once(self, field: int | Field) -> str:
        """Return the name of a variable that holds a field's value, and define that first."""
        if isinstance(field, int):
            return f"{field}ll"
        name, place = f"f{field.position}_{field.offset}", f"p{field.position}_, {field.offset}"
        if any(fact.kind == "aligned" for fact in self.fields[field]):
            kind, value = "char*", f"{_HELPERS}::get<char*>({place})"
            value = f"{_HELPERS}::aligned({_HELPERS}::multiple_of_16({value}))"
        else:
            kind = f"{_HELPERS}::int{8 * field.size}_"
            value = self._spell_integer(field, f"{_HELPERS}::get<{kind}>({place})")
        self.lines.append(f"{kind} const {name} = {value};")
        self.lines.append(f"{_HELPERS}::set<{kind}>({place}, {name});")
        return name

    def _spell_integer(self, field: Field, stored: str) -> str:
        known = {fact.kind: fact.values for fact in self.fields[field]}
        if equals := [fact.values[0] for fact in self.fields[field] if fact.kind == "equals"]:
            return self._define(min(equals, key=lambda each: isinstance(each, Field)))  # A number is best.
        if "int" not in known:
            return " * ".join(f"1ll * {self._define(each)}" for each in known.get("product", ())) or stored
        value = " * ".join(f"{_INT}({self._define(each)})" for each in known.get("product", ())) or stored
        # An extent of the same name may be known to be a larger multiple, if its elements are narrower.
        alike = [
            field,
            *(other for other, facts in self.fields.items() if Fact("equals", other, (field,)) in facts),
        ]
        multiples = [
            fact.values[0] for each in alike for fact in self.fields[each] if fact.kind == "multiple"
        ]
        value = f"{_HELPERS}::positive_int({_INT}({value}), {max(multiples, default=1)})"
        return f"{_HELPERS}::above({value}, {known['above'][0]})" if "above" in known else value
