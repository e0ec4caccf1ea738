"""The names of parameters, which are right or absent."""

import logging
import pickle

import numpy as np
import pytest
from support import module, needs_cuda

import cuda_mdspan as cm

SOURCE = """
#define OUT(name) float* name
#define renamed actual
#define KERNEL(name) template <class T> __global__ void name(const T* from, T* to) { *to = *from; }
__global__ void plain(const float* __restrict__ x, int, long unused, OUT(y), int renamed) { *y = *x; }
extern "C" __global__ void unmangled(int declared);
extern "C" __global__ void unmangled(int defined_as) {}
namespace { __global__ void hidden(int a) {} }
namespace ns { static __global__ void inner(int b) {} }
template <class T, int Step = 1> __global__ void ramp(T* out, unsigned int, T first) { *out = first; }
template <> __global__ void ramp<char, 1>(char* letters, unsigned int count, char start) {}
template <class... T> __global__ void many(int* out, T... rest) {}
KERNEL(copy)
#if 0
template <class T> __global__ void absent(T x) {}
#endif
"""
TARGETS = pytest.mark.parametrize("target", ["cpu", "cuda"])

pytestmark = pytest.mark.usefixtures("unchecked")


@TARGETS
@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        ("plain", ["x", None, "unused", "y", "actual"]),
        ("unmangled", ["defined_as"]),
        ("hidden", ["a"]),
        ("ns::inner", ["b"]),
        ("ramp<float, 2>", ["out", None, "first"]),
        ("ramp<char, 1>", ["letters", "count", "start"]),
        pytest.param("copy<int>", ["from", "to"], marks=needs_cuda(12, 8)),
    ],
)
def test_a_signature_has_the_names_of_the_definition(target, kernel, names):
    assert [each.name for each in module(SOURCE, target).get_kernel(kernel).signature] == names


@TARGETS
def test_the_members_of_a_pack_have_no_names(target):
    kernel = module(SOURCE, target).get_kernel("many").specialize(None, 1, 2.0)
    assert [each.name for each in kernel.signature] == ["out", None, None]


def test_repr_shows_the_names_and_str_only_the_types():
    signature = module(SOURCE).get_kernel("ramp<float, 2>").signature
    assert repr(signature) == "Signature(float* out, unsigned int, float first)"
    assert str(signature) == "float*, unsigned int, float"
    assert repr(pickle.loads(pickle.dumps(signature))) == repr(signature)


def test_names_cost_a_compile_only_when_they_are_needed_and_only_once(caplog):
    source = "__global__ void first(int lazy) {} __global__ void second(int too) {}"

    def compiles():
        return sum("ompiled" in message and "cache" not in message for message in caplog.messages)

    with caplog.at_level(logging.INFO, "cuda_mdspan"):
        made = cm.Module(source, target="cuda")
        first, second = made.get_kernel("first"), made.get_kernel("second")
        first.pack(1)
        assert compiles() == 1
        assert (first.signature[0].name, second.signature[0].name) == ("lazy", "too")
        assert cm.Module(source, target="cuda").get_kernel("second").signature[0].name == "too"
        assert compiles() == 2


def test_a_kernel_that_has_no_debug_build_has_no_names_and_still_works():
    source = "#ifndef __OPTIMIZE__\n#error\n#endif\n__global__ void k(short x) {}"
    kernel = cm.Module(source, target="cpu").get_kernel("k")
    assert kernel.signature[0].name is None
    assert kernel.pack(3) == (b"\3\0",)


@pytest.mark.parametrize(
    ("kernel", "known"), [("ramp", "out, first"), pytest.param("copy", "from, to", marks=needs_cuda(12, 8))]
)
def test_a_templates_names_are_known_before_its_first_call(kernel, known):
    with pytest.raises(cm.ArgumentError, match=f"nothing is no parameter. The names are: {known}."):
        module(SOURCE).get_kernel(kernel, shapes={"nothing": "n"})


def test_a_template_from_a_macro_or_a_header_takes_keywords(tmp_path):
    x, y = np.array([5], np.int16), np.zeros(1, np.int16)
    module(SOURCE, "cpu").get_kernel("copy")[1, 1](**{"to": y, "from": x})
    assert y[0] == 5
    # No trial instantiation compiles, so only the header's text can tell.
    (tmp_path / "k.cuh").write_text(
        "template <class T> __global__ void k(T* out, T value)"
        "{ static_assert(sizeof(T) == 2); *out = value; }"
    )
    made = cm.Module('#include "k.cuh"', {"include_path": [tmp_path]}, target="cpu")
    made.get_kernel("k")[1, 1](value=7, out=y)
    assert (y[0], made.kernels) == (7, ["k"])


@TARGETS
def test_a_module_lists_its_kernels(target):
    made = module(SOURCE, target)
    made.get_kernel("copy<int>")
    assert made.kernels == ["hidden", "many", "ns::inner", "plain", "ramp", "unmangled"]
