"""An enum takes an enumerator's name, or a Python enum's member of that name."""

import dataclasses
import enum
import pickle

import numpy as np
import pytest
from computed_kernels import kernel

import cuda_mdspan as cm

Mode = enum.Enum("Mode", {"wrap": "anything", "mirror": 5})
Numbered = enum.IntEnum("Numbered", {"clamp": 1, "OTHER": 7})


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("value", "expected"), [("clamp", -3), (Mode.wrap, 5), (Numbered.clamp, -3), (Numbered.OTHER, 7), (9, 9)]
)
def test_a_name_decides_and_an_integer_without_one_is_its_value(compiler, value, expected):
    assert kernel("edges::modes", compiler).pack(None, value, 0)[1] == np.int8(expected).tobytes()


def test_the_kernel_sees_each_calls_enumerator(target, xp):
    modes, out = kernel("edges::modes", target)[1, 1], xp.zeros(2, np.int64)
    for mode, wide, expected in ("wrap", "top", [5, -1]), ("clamp", "bit", [-3, 2**40]):
        modes(out, mode, wide)
        assert out.tolist() == expected


def test_fields_items_and_optionals_take_names(target, xp):
    out = xp.zeros(3, np.int64)
    kernel("edges::rules", target)[1, 1](out, {"modes": ["wrap", Numbered.clamp], "maybe": Mode.wrap})
    assert out.tolist() == [5, -3, 5]


def test_a_graphs_input_takes_names(target, xp):
    out = xp.zeros(2, np.int64)
    with cm.Graph() as graph:
        mode = graph.input("wrap")
        kernel("edges::modes", target)[1, 1, graph](out, mode, 0)
        for name, expected in (Mode.wrap, 5), ("clamp", -3), ("wrap", 5):
            mode.set(name)
            graph.launch()
            assert out.tolist() == [expected, 0]


def test_a_variable_takes_a_name(target):
    source = "enum Kind { low = 2, high }; __device__ Kind kind, kinds[2];"
    made = cm.Module(source, target=target, check_bounds=False)
    made.set_global("kind", "high")
    made.set_global("kinds", ["high", "low"])
    assert (made.get_global("kind"), made.get_global("kinds").tolist()) == (3, [3, 2])


@pytest.mark.parametrize("value", ["Wrap", "", Mode.mirror])
def test_a_wrong_name_lists_the_right_ones(value):
    with pytest.raises(
        cm.ArgumentError, match=r"\(mode\) is declared edges::Mode.*\nThe names are: clamp, wrap"
    ):
        kernel("edges::modes").pack(None, value, 0)


def test_a_plain_integer_takes_no_name():
    with pytest.raises(cm.ArgumentError, match=r"\(by\) is declared int, which needs an integer"):
        kernel("partial_sums").pack(None, None, 1, "wrap")
    assert kernel("partial_sums").pack(None, None, 1, Numbered.clamp)[3] == np.int32(1).tobytes()


def test_a_pickled_signature_has_the_enumerators():
    signature = pickle.loads(pickle.dumps(kernel("edges::modes").signature))
    assert signature[1].enumerators == {"clamp": -3, "wrap": 5}


def test_a_member_that_is_a_dataclass_still_fills_a_struct():
    rules = dataclasses.make_dataclass("Rules", ["modes", "maybe"])
    presets = enum.Enum("Presets", {"wrapping": ((5, 5), None)}, type=rules)
    assert kernel("edges::rules").pack(None, presets.wrapping)[1][:2] == b"\5\5"
