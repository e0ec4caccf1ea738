"""The compiler's errors and warnings, as users see them."""

import warnings

import pytest

import cuda_mdspan as cm


@pytest.mark.parametrize("start", ["", "#include <cuda/std/cstdint>"], ids=["plain", "precompiled"])
def test_an_error_shows_the_users_line_and_none_of_ours(compiler, start):
    with pytest.raises(cm.CompileError) as caught:
        cm.Module(f"{start}\n__global__ void k() {{\n  oops();\n}}", {"name": "mine.cu"}, target=compiler)
    assert caught.type is cm.CompileError
    caught.match(r"mine\.cu[(:]3\b.*oops")
    assert "cuda_mdspan" not in str(caught.value)


def test_an_unclosed_brace_is_the_users_error(compiler):
    with pytest.raises(cm.CompileError, match=r"expected .*\}") as caught:
        cm.Module("namespace n {\n__global__ void k() {}", target=compiler)
    assert "cuda_mdspan" not in str(caught.value)


def test_an_error_follows_the_users_line_directives(compiler):
    with pytest.raises(cm.CompileError, match=r"second\.in[(:]20\b"):
        cm.Module(
            '#line 9 "first.in"\n#line 20 "second.in"\n__global__ void k() { oops(); }', target=compiler
        )


@pytest.mark.parametrize("start", ["", "#include <cuda/std/cstdint>"], ids=["plain", "precompiled"])
def test_a_warning_reaches_the_caller_after_a_cache_hit_too(start):
    for _ in range(2):
        with pytest.warns(cm.CompileWarning, match=r'kernel\.cu\(2\): warning .*"unused"') as caught:
            cm.Module(f"{start}\n__global__ void k() {{ int unused; }}")
        assert [warning.filename for warning in caught] == [__file__]


def test_an_instantiation_does_not_repeat_a_warning():
    with pytest.warns(cm.CompileWarning):
        made = cm.Module("__global__ void k() { int unused; }\ntemplate <class T> __global__ void t(T) {}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made.get_kernel("t<int>")
    assert not caught


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("#include <cupy/absent.cuh>", "include <cuda/std/complex>"),
        ("#include <span>", "<cuda/std/...>"),
        ("#include <vector>", "#ifndef __CUDACC_RTC__"),
        ("texture<float, 2> image;", "cudaTextureObject_t"),
        ("__global__ void k(__half x) {}", "Include <cuda_fp16.h>"),
        ("__global__ void k(cuda_mdspan::view<float, 1> x) {}", "add #include <cuda_mdspan/mdspan.cuh>"),
    ],
)
def test_a_common_mistake_gets_a_hint(source, hint):
    with pytest.raises(cm.CompileError) as caught:
        cm.Module(source)
    assert hint in str(caught.value)


def test_an_instruction_of_one_architecture_names_it():
    source = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.raises(cm.CompileError, match="'arch': 'sm_90a'"):
        cm.Module(source, {"arch": "sm_90"})
    assert cm.Module(source, {"arch": "sm_90a"}).get_kernel("k").signature == ()
