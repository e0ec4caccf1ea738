"""The fields of structs, as the signature describes them on both targets."""

import pickle

import numpy as np
import pytest
from cuda.core import Device, Program
from support import HEADER, module, needs_cuda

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
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 8  // It has no anonymous structs.
struct Mixed : Tag, Base { Mode mode; char flag; float2 at;
#else
struct Mixed : Tag, Base { Mode mode; struct { char flag; }; float2 at;
#endif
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
    for each in parameters["bits"], parameters["repeats"], parameters["map"]:
        assert (each.form.name, each.fields) == ("VALUE", ())
    assert layout(hides) == layout(base) == [("id", 0, 2, "VALUE")]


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


PAIR = "struct Pair { int a; float b; };\n"
# Each compiles only once the optimiser has found that the call does nothing.
UNREACHED = {
    "undefined": "__device__ void absent(); __device__ inline void f(bool b) { if (b) absent(); }",
    "shared": "__device__ inline void f(bool b) { __shared__ volatile float x[20000]; if (b) x[0] = 1; }",
    "assembly": '__device__ inline void f(bool b) { if (b) asm volatile("no.such.instruction;"); }',
}


def assert_has_fields(kernel):
    assert kernel.signature[0].name == "pair"
    with pytest.raises(cm.ArgumentError, match="has b before a"):
        kernel.pack(np.zeros((), [("b", "f4"), ("a", "i4")])[()])


@pytest.mark.parametrize(
    "options",
    [
        ("-Xptxas", "-O3"),
        ("-G", "-dopt=on"),
        ("-Xptxas=-O2,-warn-spills", "-maxrregcount=32", "-lineinfo"),
        pytest.param(("-arch=sm_120", "-Xptxas=-O3"), marks=needs_cuda(12, 8)),
    ],
)
def test_no_option_costs_the_names_or_the_fields(options):
    assert_has_fields(cm.Module(PAIR + "__global__ void k(Pair pair) {}", options).get_kernel("k"))


@pytest.mark.parametrize("code", UNREACHED)
def test_code_that_compiles_only_when_optimised_has_them_too(code):
    source = PAIR + UNREACHED[code] + "__global__ void k(Pair pair) { f(false); }"
    assert_has_fields(cm.Module(source).get_kernel("k"))


def test_the_fields_are_those_of_the_code_that_runs():
    source = "struct Pair { int a;\n#ifdef __CUDACC_DEBUG__\nint extra;\n#endif\nfloat b; };"
    assert_has_fields(cm.Module(source + "__global__ void k(Pair pair) {}").get_kernel("k"))


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
def test_private_hidden_and_unused_types_have_their_fields(compiler, unchecked):
    source = """
    class Private { struct Inner { short id; }; Inner inner; const Inner* more; };
    struct Hides : Pair { static const char b = 1; __device__ void a(); };
    template <int> struct Part { int a; }; template <> struct Part<1> { float b; };
    struct Parts : Part<0>, Part<1> {};
    template <class T> struct Unused { int a; T b; };
    __global__ void k(Private secret, Hides hides, Unused<float>* unused) {}
    __global__ void j(Parts parts) {}
    """
    made = cm.Module(PAIR + source, target=compiler)
    secret, hides, unused = made.get_kernel("k").signature
    assert layout(secret.fields[0]) == layout(secret.fields[1].record) == [("id", 0, 2, "VALUE")]
    for struct in hides, unused.record, made.get_kernel("j").signature[0]:
        assert [(field.name, field.type) for field in struct.fields] == [("a", "int"), ("b", "float")]


def test_a_struct_is_refused_with_the_cause_if_its_fields_cannot_be_found(tmp_path):
    (tmp_path / "pair.h").write_text(PAIR)
    source = (
        "#include <pair.h>\n__device__ Pair v; __global__ void k(Pair pair) {} __global__ void j(int n) {}"
    )
    made = cm.Module(source, {"include_path": tmp_path})
    (tmp_path / "pair.h").write_text(PAIR + "// Edited.")
    for attempt in lambda: made.get_kernel("k"), lambda: made.set_global("v", (1, 2)):
        with pytest.raises(cm.CompileError, match=r"pair\.h has changed"):
            attempt()
    assert made.get_kernel("j").pack(3) == (b"\3\0\0\0",)
    (tmp_path / "pair.h").write_text(PAIR)
    assert_has_fields(made.get_kernel("k"))


def nested(depth, fields="a"):
    levels = (f"struct S{n + 1} {{ S{n} {fields}; }};" for n in range(depth - 1))
    return f"struct S0 {{ int a; }};{''.join(levels)} using S = S{depth - 1};"


@pytest.mark.parametrize(
    ("struct", "message"),
    [
        (nested(250), "S249 has structs nested more than 64 deep"),
        (nested(25, "a, b"), "S24 has more than 4096 fields"),
        (f"struct S {{ char {', '.join(f'f{n}' for n in range(4097))}; }};", "S has more than 4096 fields"),
        (
            f"template <class T> struct W {{ T a; }}; using S = {'W<' * 150}int{'>' * 150};",
            "more than 64 deep",
        ),
    ],
    ids=["deep", "doubling", "wide", "template"],
)
def test_a_struct_beyond_the_limits_is_refused_and_its_neighbours_are_not(struct, message):
    made = cm.Module(PAIR + struct + "__global__ void big(S* s) {} __global__ void k(Pair pair) {}")
    with pytest.raises(cm.CompileError, match=message):
        made.get_kernel("big")
    assert_has_fields(made.get_kernel("k"))


def test_a_struct_may_be_nested_to_the_limit():
    value = 7
    for _ in range(64):
        value = {"a": value}
    kernel = cm.Module(nested(64) + "__global__ void k(S s) {}").get_kernel("k")
    assert kernel.pack(value) == (b"\7\0\0\0",)
