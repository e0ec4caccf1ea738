"""Arithmetic on an extent's name is refused, since C++ would take the letter's code."""

import pytest
from support import HEADER

import cuda_mdspan as cm
from cuda_mdspan._compile.axes import require_plain_axes

REFUSAL = r"(?s)computes with an extent's name.*axis<'n'> / 2"

MISTAKES = [
    "void f(shaped<float, axis<'n'> / 'k'>);",
    "void f(shaped<float, 'n' / 2>);",
    "void f(cuda_mdspan::c_shaped<pair<int, int>, 'h', /* , */ 2 * ('w' + 1)>);",
    "void f() { if (a < b) { shaped<float, ('n' >> 1)> x; } }",
    "struct S { shaped<float, 'n' - 'a' + 1> x; };",
    "using half = shaped<float, +'n'>;",
    "void f(shaped<float, cdiv('n', 256)>);",
    "void f(shaped<float, static_cast<int>('n')>);",
    "void f(shaped<float, true ? 'n' / 2 : 3>);",
    "#define N 'n'\nvoid f(shaped<float, N / 2>);",
    "#define HALF \\\n ('n' / 2)\n#define DIMS 'm', HALF\nvoid f(shaped<float, DIMS>);",
    "#define HALF(x) ((x) / 2)\nvoid f(shaped<float, HALF('n')>);",
    "#define HALVED(x) shaped<float, x / 2>\nvoid f(HALVED('n'));",
    "#define ARRAY(T, ...) shaped<T, __VA_ARGS__>\nvoid f(ARRAY(float, 'm', 'n' / 2));",
    "#define ARRAY cuda_mdspan::shaped\nvoid f(ARRAY<float, 'n' / 2>);",
    "#define OUT shaped<float, 'n' / 2>\nvoid f(OUT);",
    "constexpr char H = 'h', W = 'w'; void f(shaped<float, H, W / 2>);",
    "namespace a { constexpr auto n{'n'}; constexpr auto m = n * 2; } void f(shaped<float, a::m>);",
    "constexpr int N = 'n'; void f(shaped<float, N>);",
    "enum { N = 'n' }; void f(shaped<float, N / 2>);",
    "template <auto... A> using array = shaped<float, A...>; void f(array<'m', 'n' / 2>);",
    "template <class T, auto N> using half = shaped<T, N / 2>; void f(half<float, 'n'>);",
    "template <int N> using array = shaped<float, N>; void f(array<'n'>);",
    "template <char N> void f(shaped<float, N> x, shaped<float, N / 2> y) {}",
    "template <auto N> struct S { shaped<float, N + 1> x; }; template <auto M> using T = S<M>; T<'n'> t;",
    "template <auto N> constexpr auto half = N / 2; void f(shaped<float, half<'n'>>);",
]
SOUND = [
    "void f(shaped<float, axis<'h'> / 2, cuda_mdspan::cdiv(cuda_mdspan::axis<'w'>-axis<'p'> + 1, 256)>);",
    "template <char N> using half = shaped<float, (axis<N> + 1) / 2>; void f(half<'n'>);",
    "void f(shaped<float, 'h', ('w'), '_', 6 / 2, 1'000>);",
    "// shaped<float, 'n' / 2>\nconst char* text = \"shaped<float, 'n' / 2>\";",
    "#if 0\nvoid f(shaped<float, 'n' / 2>);\n#endif",
    "#define N 64\n#define DIMS 'h', 'w'\nvoid f(shaped<float, DIMS, N / 2>);",
    "#define SAME(x) x\nvoid f(shaped<float, SAME('n')>);",
    "#ifdef FIXED\n#define N 64\n#else\n#define N 'n'\n#endif\nvoid f(shaped<float, N / 2>);",
    "constexpr char H = 'h', W = 'w'; constexpr int C = 3; void f(shaped<float, H, W, C + 1>);",
    "using name = char; constexpr name N = 'n'; void f(shaped<float, N>);",
    "constexpr char N = 'n'; template <int N> void f(shaped<float, N / 2>) {}",
    "template <bool T> void f(shaped<float, T ? 'm' : 'n'>) {}",
    "template <char T> void f(shaped<float, T == 'N' ? 4 : 8, 2 * (T != 'N') + 1>) {}",
    "template <char T> struct S { static constexpr int size = 4; char t = T; }; shaped<int, S<'N'>::size> x;",
    "template <int I> using nth = shaped<float, char('a' + I), static_cast<char>('b' + I), (char)('c' + I)>;",
    "constexpr char next = 'a' + 1; void f(shaped<float, next>);",
    "constexpr int width(char code) { return 4; } void f(shaped<char, width('f'), sizeof('n')>);",
    "using A = shaped<float, 'n', 3>; constexpr int R = A::rank(); void f(shaped<A, R + 1, sizeof(A)>);",
    "template <class A> using like = shaped<float, sizeof(A) / 8>; like<shaped<float, 'n'>> x;",
    "template <auto N> using half = shaped<float, N / 2>; void f(half<64>, shaped<float, 'n'>);",
    "template <auto... A> using array = shaped<float, A...>; void f(array<'m', 'n', 3>);",
    "void f(shaped<char, 'n'> x) { for (int i = 0; i < n; ++i) x(i) = 'a' + i > 'z' ? 'z' : 'a' + i; }",
    "#define SPECIAL(T) template <> struct S<T> { shaped<T, 'n'> x; };\nSPECIAL(int)",
    "#define A A\nshaped<float, A> x; {" + "{" * 2000 + "}" * 2000,
]


@pytest.mark.parametrize("text", MISTAKES)
def test_a_name_is_followed_to_its_axis(text):
    with pytest.raises(cm.CompileError, match=REFUSAL):
        require_plain_axes(text, {}, {}, ())


@pytest.mark.parametrize("text", SOUND, ids=range(len(SOUND)))
def test_other_uses_of_letters_and_numbers_pass(text):
    assert require_plain_axes(text, {}, {}, ()) is None


@pytest.mark.parametrize("compiler", ["cpu", "cuda"])
def test_a_module_is_refused_through_its_header_and_its_options(compiler, tmp_path):
    (tmp_path / "half.h").write_text("#ifndef N\n#define N 8\n#endif\nusing half_of = shaped<float, N / 2>;")
    source = HEADER + "#include <half.h>\n__global__ void k(half_of y) {}"
    with pytest.raises(cm.CompileError, match="shaped<float, N / 2> computes with"):
        cm.Module(source, [f"-I{tmp_path}", "-DN='n'"], target=compiler)
    assert cm.Module(source, [f"-I{tmp_path}"], target=compiler).get_kernel("k").signature[0].axes == (4,)


def test_a_source_an_instantiation_and_a_cached_compile_are_refused():
    for _ in range(2):
        with pytest.raises(cm.CompileError, match=REFUSAL):
            cm.Module(HEADER + "__global__ void k(shaped<const float, 'n'> x, shaped<float, 'n' / 2> y) {}")
    made = cm.Module(HEADER + "template <auto N> __global__ void k(shaped<float, N / 2> y) {}")
    assert made.get_kernel("k<8>").signature[0].axes == (4,)
    with pytest.raises(cm.CompileError, match=REFUSAL):
        made.get_kernel("k<'n'>")
