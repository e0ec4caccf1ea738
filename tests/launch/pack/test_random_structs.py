"""Random structs are filled from Python, and a kernel reads every field back. All compile as one module.

Each type below knows how to declare itself, the C++ expressions for its numbers, and how to draw a value
with the numbers that those expressions should give. One without addresses also knows its layout.
"""

import dataclasses
import itertools
import random
from collections import namedtuple

import numpy as np
import pytest
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

NUMBERS = {
    "bool": "?",
    "signed char": "i1",
    "unsigned short": "u2",
    "int": "i4",
    "long long": "i8",
    "float": "f4",
    "double": "f8",
}
# The type of a lane, their count, and the alignment that the CUDA programming guide gives.
VECTORS = {
    "uchar3": ("u1", 3, 1),
    "short2": ("i2", 2, 4),
    "float2": ("f4", 2, 8),
    "float3": ("f4", 3, 4),
    "int4": ("i4", 4, 16),
    "double2": ("f8", 2, 16),
}


def round_up(size, alignment):
    return -(-size // alignment) * alignment


def draw_number(rng, dtype):
    return rng.random() < 0.5 if dtype.kind == "b" else rng.randrange(-100 * (dtype.kind != "u"), 100)


class Number:
    def __init__(self, name):
        self.name, self.dtype = name, np.dtype(NUMBERS[name])
        self.alignment = self.dtype.itemsize

    def expressions(self, of):
        return [of]

    def draw(self, rng, xp):
        number = draw_number(rng, self.dtype)
        return number, [number]


class Vector:
    def __init__(self, name):
        lane, self.count, self.alignment = VECTORS[name]
        self.name, self.dtype = name, np.dtype((lane, self.count))

    def expressions(self, of):
        return [f"{of}.{lane}" for lane in "xyzw"[: self.count]]

    def draw(self, rng, xp):
        numbers = [draw_number(rng, self.dtype.base) for _ in range(self.count)]
        return tuple(numbers), numbers


class View:
    name = "view<const int, 2>"

    def expressions(self, of):
        return [f"{of}.extent(0)", f"{of}.extent(1)", f"{of}(0, 0)", f"{of}(1, 1)"]

    def draw(self, rng, xp):
        whole = np.array([rng.randrange(1000) for _ in range(30)], np.int32).reshape(5, 6)
        cut = tuple(slice(None, None, rng.choice([1, 2, -1, -3])) for _ in range(2))
        return xp.asarray(whole)[cut], [*whole[cut].shape, whole[cut][0, 0], whole[cut][1, 1]]


class Pointer:
    name = "const short*"

    def expressions(self, of):
        return [f"{of}[1]"]

    def draw(self, rng, xp):
        number = rng.randrange(1000)
        return xp.asarray([0, number], np.int16), [number]


class Array:
    def __init__(self, item, count, is_std):
        self.item, self.count = item, count
        self.name = f"{'cuda::std::array' if is_std else 'CArray'}<{item.name}, {count}>"
        if hasattr(item, "dtype"):
            self.dtype, self.alignment = np.dtype((item.dtype, count)), item.alignment

    def expressions(self, of):
        return [each for index in range(self.count) for each in self.item.expressions(f"{of}[{index}]")]

    def draw(self, rng, xp):
        values, numbers = zip(*(self.item.draw(rng, xp) for _ in range(self.count)), strict=True)
        return rng.choice([list, tuple])(values), list(itertools.chain(*numbers))


class Struct:
    def __init__(self, name, types):
        self.name, self.fields = name, {f"m{number}": each for number, each in enumerate(types)}
        self.declaration = (
            f"struct {name} {{ {' '.join(f'{t.name} {f};' for f, t in self.fields.items())} }};"
        )
        if all(hasattr(each, "dtype") for each in types):
            self.alignment, offsets, end = max(each.alignment for each in types), [], 0
            for each in types:
                offsets.append(round_up(end, each.alignment))
                end = offsets[-1] + each.dtype.itemsize
            layout = {"names": [*self.fields], "formats": [each.dtype for each in types], "offsets": offsets}
            self.dtype = np.dtype(layout | {"itemsize": round_up(end, self.alignment)})

    def expressions(self, of):
        return [each for name, field in self.fields.items() for each in field.expressions(f"{of}.{name}")]

    def draw(self, rng, xp):
        values, numbers = zip(*(field.draw(rng, xp) for field in self.fields.values()), strict=True)
        shuffled = dict(rng.sample(list(zip(self.fields, values, strict=True)), len(values)))
        form = rng.choice([dict, namedtuple, dataclasses.make_dataclass, tuple])
        if form not in (dict, tuple):
            form = form(self.name, list(shuffled))
        return values if form is tuple else form(**shuffled), list(itertools.chain(*numbers))


def random_type(rng, depth, with_addresses, structs):
    kinds = ["number"] * 3 + ["vector"] + ["address"] * 2 * with_addresses + ["array", "struct"] * (depth < 3)
    kind = rng.choice(kinds) if depth else "struct"
    if kind == "struct":
        types = [
            random_type(rng, depth + 1, with_addresses, structs) for _ in range(rng.randint(1, 5 - depth))
        ]
        structs.append(Struct(f"S{len(structs)}", types))
        return structs[-1]
    if kind == "array":
        return Array(
            random_type(rng, depth + 1, with_addresses, structs), rng.randint(1, 3), rng.random() < 0.5
        )
    if kind == "address":
        return rng.choice([View, View, Pointer])()
    return Number(rng.choice([*NUMBERS])) if kind == "number" else Vector(rng.choice([*VECTORS]))


def kernels_for(struct):
    body = " ".join(f"*out++ = {expression};" for expression in struct.expressions("s"))
    yield f"__global__ void value_{struct.name}({struct.name} s, double* out) {{ {body} }}"
    if hasattr(struct, "dtype"):
        yield f"__global__ void element_{struct.name}(const {struct.name}* all, double* out) {{"
        yield f"  const auto& s = all[1]; {body} }}"


_rng, _structs = random.Random(0), []
STRUCTS = [random_type(_rng, 0, number % 2, _structs) for number in range(32)]
PLAIN = [struct for struct in STRUCTS if hasattr(struct, "dtype")]
SOURCE = "\n".join(
    [
        "#include <cuda/std/array>",
        HEADER,
        "template <class T, int N> using CArray = T[N];",
        *(struct.declaration for struct in _structs),
        *(line for struct in STRUCTS for line in kernels_for(struct)),
    ]
)


def numbers_in(dtype, offset=0):
    """The dtype and the offset of each number."""
    if dtype.names:
        for name in dtype.names:
            yield from numbers_in(dtype[name], offset + dtype.fields[name][1])
    elif dtype.subdtype:
        item = dtype.subdtype[0]
        for start in range(0, dtype.itemsize, item.itemsize):
            yield from numbers_in(item, offset + start)
    else:
        yield dtype, offset


def flat(numbers, size):
    formats, offsets = zip(*numbers, strict=True)
    names = [f"n{index}" for index in range(len(numbers))]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def two_records(dtype):
    """Aligned for any vector type."""
    memory = np.zeros(2 * dtype.itemsize + 16, np.uint8)
    return memory[-memory.ctypes.data % 16 :][: 2 * dtype.itemsize].view(dtype)


@pytest.fixture
def read(target, xp):
    def read(how, struct, value):
        out = xp.zeros(len(struct.expressions("s")))
        module(SOURCE, target).get_kernel(f"{how}_{struct.name}")[1, 1](value, out)
        return to_numpy(out).tolist()

    return read


def test_every_field_arrives_from_dicts_tuples_and_dataclasses(read, xp):
    rng = random.Random(1)
    for struct in STRUCTS * 4:
        value, expected = struct.draw(rng, rng.choice([xp, np]))
        assert read("value", struct, value) == expected, struct.declaration


def test_every_field_arrives_from_a_record_however_it_is_grouped(read):
    rng = random.Random(2)
    for struct in PLAIN:
        numbers = list(numbers_in(struct.dtype))
        records = two_records(flat(numbers, struct.dtype.itemsize))
        records[1] = expected = tuple(draw_number(rng, dtype) for dtype, _ in numbers)
        for each in (records, records.view(np.uint8).view(struct.dtype)):
            found = read("value", struct, each[1]), read("element", struct, each)
            assert found == (list(expected), list(expected)), struct.declaration


def test_a_record_with_any_one_number_of_another_kind_or_missing_is_refused(read):
    rng = random.Random(3)
    for struct in PLAIN * 3:
        numbers = list(numbers_in(struct.dtype))
        index = rng.randrange(len(numbers))
        dtype, offset = numbers.pop(index)
        # A struct of one unsigned short may be a hand-written half, and takes one.
        if dtype.itemsize > 1 and dtype != "u2" and (rng.random() < 0.5 or not numbers):
            numbers.insert(index, (f"{'i' if dtype.kind == 'f' else 'f'}{dtype.itemsize}", offset))
        if numbers:
            records = two_records(flat(numbers, struct.dtype.itemsize))
            for how, value in (("value", records[1]), ("element", records)):
                with pytest.raises(cm.ArgumentError, match="argument 1"):
                    read(how, struct, value)
