"""The fields of structs, as the signature describes them on both targets."""

import pickle

import pytest
from cuda.core import Device, Program
from support import HEADER, module

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
#include <cuda/std/optional>
namespace cs = cuda::std;
struct Tag {};
struct Base { short id; static constexpr int limit = 3; };
namespace hidden { class Secret { float value; }; }
enum class Mode : unsigned char { off, on };
struct Mixed : Tag, Base { Mode mode; struct { char flag; }; float2 at;
                          const double weights[2][3]; Tag tag; };
struct Node { float* __restrict__ data; Node* next; };
struct Holder { view<const Base, 1> items; cs::optional<hidden::Secret> secret; cs::array<Base, 2> pair; };
struct Bits { int low : 4; };
struct Unclear { union { int i; float f; } either; Bits bits; int after; };
typedef struct { short a; } Typedef;
struct Unnamed { struct { float x, y; } corners[2]; enum : unsigned { red } colour; Typedef inner; };
struct Repeats : Base { short id; };
struct Hides : Base { __device__ float id() const; };
struct CUtensorMap_st { alignas(64) unsigned long long opaque[16]; };
struct Matrix { float4 rows[4]; };
#define flag 1
__global__ void k(Mixed mixed, Node node, Holder holder, Unclear unclear, cs::span<Matrix> matrices,
                  cs::extents<int, 3, cs::dynamic_extent> size, Bits bits,
                  Repeats repeats, CUtensorMap_st map, Unnamed unnamed) {}
template <class T> __global__ void other(T value, Base base) {}
"""
)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def made(request):
    return module(SOURCE, request.param)


@pytest.fixture(scope="module")
def parameters(made):
    return {each.name: each for each in made.get_kernel("k").signature}


def layout(struct):
    return [(field.name, field.offset, field.size, field.form.name) for field in struct.fields]


def test_bases_and_anonymous_structs_are_flattened_and_empty_fields_left_out(parameters):
    assert layout(parameters["mixed"]) == [
        ("id", 0, 2, "VALUE"),
        ("mode", 2, 1, "VALUE"),
        ("flag", 3, 1, "VALUE"),
        ("at", 8, 8, "VALUE"),
        ("weights", 16, 48, "ARRAY"),
    ]
    weights = parameters["mixed"].fields[-1]
    assert (weights.count, weights.fields[0].count, weights.fields[0].fields[0].type) == (2, 3, "double")


def test_a_fields_type_needs_no_name(parameters):
    corners, colour, inner = parameters["unnamed"].fields
    assert layout(corners.fields[0]) == [("x", 0, 4, "VALUE"), ("y", 4, 4, "VALUE")]
    assert (str(colour.element), layout(inner)) == ("uint32", [("a", 0, 2, "VALUE")])


def test_a_pointer_knows_its_struct_to_one_level(parameters):
    data, next_node = parameters["node"].fields
    assert (data.form.name, str(data.element), data.writable) == ("POINTER", "float32", True)
    assert layout(next_node.record) == layout(parameters["node"])
    assert next_node.record.fields[1].record is None


def test_views_optionals_and_arrays_hold_structs_with_private_fields_too(parameters):
    items, secret, pair = parameters["holder"].fields
    assert (items.mapping.rank, items.writable, layout(items.record)) == (1, False, [("id", 0, 2, "VALUE")])
    assert layout(secret) == [(None, 0, 4, "STRUCT"), (None, 4, 1, "VALUE")]
    assert layout(secret.fields[0]) == [("value", 0, 4, "VALUE")]
    assert (pair.count, layout(pair.fields[0])) == (2, [("id", 0, 2, "VALUE")])


def test_a_struct_of_like_numbers_has_lanes(parameters):
    assert str(parameters["matrices"].element) == "16 x float32"
    assert str(parameters["mixed"].element) == "72-byte records"


def test_extents_have_a_place_for_each_dynamic_one(parameters):
    mapping = parameters["size"].mapping
    assert (mapping.static_extents, mapping.extents) == ((3, None), ((0, 0), (0, 4)))


def test_what_cannot_be_known_has_only_a_size(made, parameters):
    assert layout(parameters["unclear"]) == [
        ("either", 0, 4, "VALUE"),
        ("bits", 4, 4, "VALUE"),
        ("after", 8, 4, "VALUE"),
    ]
    hides, base = made.get_kernel("other<Hides>").signature
    for each in parameters["bits"], parameters["repeats"], parameters["map"], hides:
        assert (each.form.name, each.fields) == ("VALUE", ())
    assert layout(base) == [("id", 0, 2, "VALUE")]


def test_fields_survive_pickling(made):
    signature = made.get_kernel("k").signature
    copy = pickle.loads(pickle.dumps(signature))
    assert copy == signature
    assert layout(copy[2].fields[0].record) == [("id", 0, 2, "VALUE")]


@pytest.mark.gpu
def test_from_core_has_the_names_and_fields_of_its_list():
    Device().set_current()
    preamble = "struct Pair { int a; float b; };"
    source = preamble + 'extern "C" __global__ void k(Pair, float*) {}'
    stock = Program(source, "c++").compile("cubin")
    kernel = cm.Kernel.from_core(
        stock.get_kernel("k"), "Pair pair, c_shaped<float, 3> out", preamble + "using cuda_mdspan::c_shaped;"
    )
    assert [each.name for each in kernel.signature] == ["pair", "out"]
    assert layout(kernel.signature[0]) == [("a", 0, 4, "VALUE"), ("b", 4, 4, "VALUE")]
    assert kernel.signature[1].axes == (3,)
