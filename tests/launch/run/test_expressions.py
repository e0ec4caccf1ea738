"""Extents that follow from others: in C++, in `shapes`, in a launch's configuration and in `output`."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from computed_kernels import PARTIAL, SOURCE, kernel
from hypothesis import given
from hypothesis import strategies as st
from support import HEADER, module, to_numpy

import cuda_mdspan as cm
from cuda_mdspan._launch.native import count_whole_checks


def floats(*shape, xp=np):
    return xp.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def pooled(x):
    h, w = x.shape[0] // 2, x.shape[1] // 2
    return x[: 2 * h, : 2 * w].reshape(h, 2, w, 2).sum(axis=(1, 3))


def length(expression, a=0, b=0, c=0):
    return len(kernel("ramp", "cpu").forall(0)(cm.output([expression], fill=0), a, b, c))


def test_one_launcher_allocates_each_shape_that_the_signature_computes(target, xp):
    pool, correlate = kernel("pool", target).forall("(h/2) * (w/2)"), kernel("correlate", target)
    for shape in (4, 6), (7, 5), (7, 5), (1, 9):
        result = pool(floats(*shape, xp=xp), cm.output())
        np.testing.assert_array_equal(to_numpy(result), pooled(floats(*shape)), strict=True)
    result = correlate.forall("n - p + 1")(floats(9, xp=xp), floats(4, xp=xp), cm.output())
    np.testing.assert_array_equal(to_numpy(result), np.correlate(floats(9), floats(4)), strict=True)


def test_an_integer_parameter_gives_a_name_its_value_at_every_call(target, xp):
    sums, x = kernel("partial_sums", target, shapes=PARTIAL).forall("cdiv(n, by)"), floats(7, xp=xp)
    for by, expected in (3, [3, 12, 6]), (3, [3, 12, 6]), (4, [6, 15]), (9, [21]):
        assert sums(x, cm.output(), 7, by).tolist() == expected
    assert sums(x, cm.output(), by=2).tolist() == [1, 5, 9, 6]
    y = xp.zeros(3, np.float32)
    sums(x, y, 7, 3)
    with pytest.raises(cm.ArgumentError, match=r"needs cdiv\(n, by\) = 4, .* by = 2 from argument 4 \(by\)"):
        sums(x, y, 7, 2)


def test_a_struct_has_expressions_and_its_own_integers(target, xp):
    thin = kernel("thin", target).forall("cdiv(n, k)")
    for k in 2, 3, 3, 7:
        assert thin({"x": floats(7, xp=xp), "y": cm.output(), "k": k}).tolist() == list(range(0, 7, k))
    with pytest.raises(
        cm.ArgumentError, match=r"\(job\.y\) .* k = 2 from argument 1 \(job\.k\), .* has 3 there"
    ):
        thin({"x": floats(7, xp=xp), "y": floats(3, xp=xp), "k": 2})


def test_a_grid_and_a_block_follow_extents_and_integers(target, xp):
    launcher, out = (
        kernel("geometry", target)[("cdiv(n, by)", "n//3"), "2 * (by + 1)"],
        xp.zeros(3, np.uint32),
    )
    for n, by, expected in (10, 4, [3, 3, 10]), (10, 5, [2, 3, 12]), (3, 5, [1, 1, 12]):
        launcher(floats(n, xp=xp), out, by)
        assert out.tolist() == expected
    with pytest.raises(cm.LaunchError, match="4000004 bytes of dynamic"):
        kernel("geometry", target)[1, 1, None, "4 * (by + n)"](floats(1, xp=xp), out, 10**6)


def test_a_call_that_repeats_its_integers_is_not_checked_again():
    sums, x = kernel("partial_sums", "cpu", shapes=PARTIAL)["cdiv(n, 4*by)", 4], floats(7)
    sums(x, cm.output(), 7, 3)
    before = count_whole_checks()
    assert sums(x, cm.output(), 7, 3).tolist() == [3, 12, 6]
    assert count_whole_checks() == before


def test_an_output_takes_expressions_as_a_string_or_one_by_one(target, xp):
    pool, x = kernel("pool", target).grid_stride(), floats(4, 6, xp=xp)
    for shape in "h/2 (w + 1)/2", "h-2, 3", ("h / 2", 3), ["2", "cdiv(w, 2)"]:
        assert pool(x, cm.output(shape)).tolist() == pooled(floats(4, 6)).tolist()
    with pytest.raises(cm.ArgumentError, match=r"needs w/2 = 3, .* has 6 there"):
        pool(x, cm.output("h/2 w"))


def test_a_result_whose_shape_is_given_settles_a_name_for_the_others():
    halves = kernel("partial_sums", "cpu", shapes={"x": "2*m", "y": "m"}).forall("m")
    assert halves(floats(4), cm.output(2), 4, 2).tolist() == [1, 5]
    with pytest.raises(cm.ArgumentError, match=r"argument 1 \(x\) .* 2\*m = 6, where m = 3 from argument 2"):
        halves(floats(4), cm.output(3), 4, 2)
    with pytest.raises(cm.ArgumentError, match="needs a value for m"):  # Nothing is solved for.
        halves(floats(4), cm.output(), 4, 2)


@pytest.mark.parametrize(("lengths", "culprit"), [((3, 4), "y"), ((4, 3), "x")])
def test_of_two_arrays_with_one_expression_the_wrong_one_is_refused(lengths, culprit):
    both = kernel("partial_sums", shapes={"x": "n/by", "y": "n/by"})
    with pytest.raises(cm.ArgumentError, match=rf"\({culprit}\) .* needs n/by = 3, .* has 4 there"):
        both.pack(*map(floats, lengths), 7, 2)


def test_a_refusal_gives_the_expression_and_each_value_with_its_source():
    with pytest.raises(cm.ArgumentError) as refusal:
        kernel("correlate").pack(floats(9), floats(4), floats(9))
    assert str(refusal.value).startswith(
        "correlate(): argument 3 (y) is declared cuda_mdspan::shaped<float, axis<'n'> - axis<'p'> + 1>, "
        "which needs n-p+1 = 6, where n = 9 from argument 1 (x) with shape (9,) and p = 4 from argument 2 "
        "(f) with shape (4,), but this numpy.ndarray (float32, shape (9,), strides (4,) bytes) has 9 there."
    )


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("a-b", r"a-b, which is -2, and cannot be negative, where a = 3 from argument 2 \(a\) and b = 5"),
        ("a/(b-5)", r"a/\(b-5\), which divides by zero, where a = 3 .* b = 5"),
        ("cdiv(a, 0)", r"cdiv\(a, 0\), which divides by zero"),
        ("c*b/b", "which overflows 64 bits, where c = 4611686018427387904 from argument 4"),
        ("c+c", "which overflows"),
        ("0-c-c-a", "which overflows"),
        ("(0-c-c)/(0-1)", "which overflows"),
        ("a+rows", "a\\+rows, which has no value, since nothing determines rows, where a = 3"),
        ("y+1", "nothing determines y"),
    ],
)
def test_an_expression_with_no_value_is_refused_wherever_it_stands(expression, fault):
    ramp, numbers = kernel("ramp", "cpu"), (3, 5, 2**62)
    for y in floats(2), cm.output():
        with pytest.raises(cm.ArgumentError, match=rf"argument 1 \(y\) .*{fault}"):
            kernel("ramp", "cpu", shapes={"y": [expression]})[1, 1](y, *numbers)
    with pytest.raises(cm.ArgumentError, match=fault):
        ramp[1, 1](cm.output([expression]), *numbers)
    for launcher in ramp[expression, 1], ramp[1, 1, None, expression], ramp.forall(1, block=(1, expression)):
        with pytest.raises(cm.LaunchError, match=f"launch configuration needs .*{fault}"):
            launcher(floats(2), *numbers)


MALFORMED = ["a+", "-a", "a**2", "a%2", "1.5*a", "0x10*a", "_/2", "max(a, b)", "cdiv(a)", "cdiv(*a, b)", "(a"]
MALFORMED += [
    "a b+",
    "a.b",
    "__import__('os')",
    "(a, b)",
    f"a*{2**63}",
    "(" * 300 + "a" + ")" * 300,
    "-" * 2000,
]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        *((each, "is no expression|not fit 64 bits") for each in MALFORMED),
        ("+".join("a" * 33), "more than 32 names"),
    ],
    ids=lambda text: text[:16],
)
def test_a_malformed_or_long_expression_is_refused_at_once(text, fault):
    ramp = kernel("ramp")
    with pytest.raises(cm.LaunchError, match=fault):
        ramp[text, 1]
    with pytest.raises(cm.ArgumentError, match=fault):
        cm.output([text])
    with pytest.raises(cm.ArgumentError, match=fault):
        kernel("ramp", shapes={"y": [text]})


def test_the_longest_expression_is_evaluated_however_it_nests():
    assert length("+".join("a" * 32), 2) == length("a+(" * 31 + "a" + ")" * 31, 2) == 64
    assert length("cdiv(" * 31 + "a" + ", 1)" * 31, 2) == 2


def test_spaces_in_a_shape_separate_axes_and_the_refusal_says_so():
    with pytest.raises(cm.ArgumentError, match=r"'/', and that is no expression.\n.*Spaces outside paren"):
        kernel("ramp", shapes={"y": "a / 2"})


def test_a_word_of_python_is_a_name_like_any_other():
    pool = module(SOURCE, "cpu").get_kernel("partial_sums", shapes={"x": "in", "y": "in/2"})
    assert pool.forall("in*1")(floats(4), cm.output(), 4, 2).tolist() == [1, 5]


def _combine(operands):
    def apply(sign, left, right):
        text = f"cdiv({left[0]}, {right[0]})" if sign == "cdiv" else f"({left[0]}) {sign} ({right[0]})"
        if None in (left[1], right[1]) or (right[1] == 0 and sign not in "+-*"):
            return text, None
        a, b = left[1], right[1]
        if sign in "+-*":
            return text, {"+": a + b, "-": a - b, "*": a * b}[sign]
        return text, (math.ceil if sign == "cdiv" else math.floor)(Fraction(a, b))

    return st.builds(apply, st.sampled_from(["+", "-", "*", "/", "//", "cdiv"]), operands, operands)


OPERANDS = st.sampled_from([("a", 7), ("b", -3), ("c", 2), ("5", 5), ("1", 1)])


@given(st.recursive(OPERANDS, _combine, max_leaves=6))
def test_an_expression_has_the_value_that_exact_arithmetic_gives(case):
    text, value = case
    if value is None:
        with pytest.raises(cm.ArgumentError, match="divides by zero"):
            length(text, 7, -3, 2)
    else:
        assert length(f"{abs(value) + 1} + ({text})", 7, -3, 2) == abs(value) + 1 + value


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
def test_each_form_of_cxx_is_reflected(compiler):
    forms = {
        "(axis<'h'> + 2 * axis<'p'> - axis<'K'>) / axis<'s'> + 1": "(h+2*p-K)/s+1",
        "axis<'a'> - (axis<'z'> - 7) * 8u": "a-(z-7)*8",
        "2147483647L / (axis<'A'> * Four)": "2147483647/(A*4)",
        "cuda_mdspan::cdiv(axis<'n'> - 0, 256)": "cdiv(n-0, 256)",
        "axis<'Z'>": "Z",
    }
    source = f"#define cdiv(a, b) ((a + b - 1) / b)\n{HEADER}#undef cdiv\nenum {{ Four = 4 }};\n"
    source += f"__global__ void k(shaped<float, {', '.join(forms)}, 3, '_'> x) {{}}"
    (x,) = cm.Module(source, target=compiler, check_bounds=False).get_kernel("k").signature
    assert x.axes == (*forms.values(), 3, None)


def test_an_expression_that_cxx_cannot_hold_points_to_shapes():
    source = "__global__ void k(shaped<float, axis<'n'> * 1000 + axis<'m'> * 1000 + 1000> y) {}\n"
    source += "__global__ void l(shaped<float, axis<'n'> + -1> y) {}"
    with pytest.raises(cm.CompileError, match=r"(?s)too long for C\+\+.* shapes=.*is negative"):
        cm.Module(HEADER + source)


def test_shapes_may_repeat_what_cxx_computes_but_not_contradict_it():
    assert kernel("pool", shapes={"y": "(h // 2) _"}).signature[1].axes == ("h/2", "w/2")
    with pytest.raises(cm.ArgumentError, match="declares axis 0 of y as 'h/2'"):
        kernel("pool", shapes={"y": "h/3 _"})


def test_a_graph_refuses_an_input_that_would_change_a_shape(target, xp):
    sums = kernel("partial_sums", target, shapes=PARTIAL)
    with cm.Graph() as graph:
        x, by, count = graph.input(floats(7, xp=xp)), graph.input(4), graph.input(6)
        y = sums[1, 8, graph](x, cm.output(), 7, by)
        z = kernel("ramp", target)[1, 8, graph](cm.output("a/2", fill=xp.zeros(3, np.float32)), count, 0, 0)
        for _ in range(2):
            with pytest.raises(cm.ArgumentError, match=r"needs cdiv\(n, by\) = 3, .* has 2 there"):
                by.set(3)
            with pytest.raises(cm.ArgumentError, match=r"needs a/2 = 4, .* has 3 there"):
                count.set(8)
            graph.launch()
            assert (y.tolist(), z.tolist()) == ([6, 15], [0, 1, 2])
        x.set(floats(7, xp=xp) + 1), by.set(5), count.set(7)
        graph.launch()
        assert y.tolist() == [15, 13]


def test_an_integer_sizes_a_result_that_alone_has_its_name_and_a_graph_holds_it_to_that(target, xp):
    count_up, zero = kernel("count_up", target), floats(1, xp=xp)
    assert [len(count_up.forall("n")(cm.output(), n, zero)) for n in (2, 2, 5)] == [2, 2, 5]
    with cm.Graph() as graph:
        y = count_up[1, 8, graph](cm.output(), n := graph.input(3), zero)
        with pytest.raises(cm.ArgumentError, match=r"argument 2 \(n\) .* needs n = 3, as in argument 1"):
            n.set(4)
        graph.launch()
        assert to_numpy(y).tolist() == [0, 1, 2]


def test_a_variant_computes_the_same_shapes(target, xp):
    pool = module(SOURCE, target, check_bounds=False).get_kernel("pool").forall("h*w/4", block=256)
    for shape in (514, 512), (1027, 258):
        x = floats(*shape) % 1000
        np.testing.assert_array_equal(to_numpy(pool(xp.asarray(x), cm.output())), pooled(x))
    assert pool.specialize(x, cm.output())._variant is not None


def test_a_launcher_keeps_its_expressions_in_a_pickle():
    launcher = kernel("partial_sums", "cpu", shapes=PARTIAL)["cdiv(n, 2 * by)", 2]
    assert repr(launcher) == "<cuda_mdspan.Launcher partial_sums['cdiv(n, 2*by)', 2]>"
    assert pickle.loads(pickle.dumps(launcher))(floats(7), cm.output(), by=3).tolist() == [3, 12, 6]
