"""Which arrays make a Texture, and which parameters take one."""

import numpy as np
import pytest
from support import HEADER, module

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
__global__ void image(sampler<float, 2> s) {}
__global__ void handle(cudaTextureObject_t t) {}
__global__ void count(size_t n) {}
__global__ void array(view<const float, 2> x) {}
__global__ void pointer(const float* x) {}
__global__ void resample(sampler<float, 2> s, view<float, 2> out) {}
struct Scene { sampler<float, 2> image; int n; };
__global__ void scene(Scene scene) {}
template <class T, size_t Rank> __global__ void both(sampler<T, Rank> s) {}
template <class T> __global__ void volume(sampler<T, 3> s) {}
template <int Rank> __global__ void colour(sampler<float4, Rank> s) {}
template <class Sampler> __global__ void whole(Sampler s) {}
"""
)


def kernel(name, **settings):
    return module(SOURCE).get_kernel(name, **settings)


def texture(*shape, dtype="f", **settings):
    return cm.Texture(np.zeros(shape, dtype), filter="nearest", **settings)


@pytest.mark.parametrize(
    ("array", "settings", "message"),
    [
        ([1.0], {}, "takes an array, not list"),
        (np.zeros(3), {}, "not float64"),
        (np.zeros(3, bool), {}, "not bool"),
        (np.zeros(3, ">f4"), {}, "foreign byte order"),
        (np.zeros(3, "u1"), {}, "linear filtering needs floating-point elements"),
        (np.zeros((), "f"), {}, r"has the shape \(\)"),
        (np.zeros((0, 3), "f"), {}, "not empty"),
        (np.zeros((2, 2, 2, 3), "f"), {}, "1, 2 or 4 channels"),
        (np.zeros((5, 5, 3), "f"), {"rank": 2}, "rank 3, not 2"),
        (np.zeros(131073, "f"), {}, "exceeds"),
        (np.zeros(3, "f"), {"filter": "cubic"}, "filter must be one of"),
        (np.zeros(3, "f"), {"address": "edge"}, "address must be one of"),
    ],
)
def test_what_cannot_be_a_texture_is_refused(array, settings, message):
    with pytest.raises(cm.ArgumentError, match=message):
        cm.Texture(array, **settings)


@pytest.mark.parametrize("array", [np.zeros((5, 3), "f"), np.zeros((3, 5), "i"), np.zeros((3, 5))])
def test_an_update_keeps_the_shape_and_the_dtype(array):
    with pytest.raises(cm.ArgumentError, match=r"needs float32 elements and the shape \(3, 5\)"):
        texture(3, 5).update(array)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("image", texture(5), r"argument 1 \(s\) is declared cuda_mdspan::sampler<float, 2>.* has rank 1"),
        ("image", texture(3, 5, dtype="i"), "has rank 2 and int32 elements"),
        ("image", texture(3, 5, 4), "has rank 2 and 4 x float32 elements or rank 3 and float32"),
        ("image", texture(3, 4, rank=1), "has rank 1 and 4 x float32 elements"),
        ("image", np.zeros((3, 5), "f"), "needs a cuda_mdspan.Texture"),
        ("image", 7, "needs a cuda_mdspan.Texture"),
        ("both", np.zeros((3, 5), "f"), "needs a cuda_mdspan.Texture"),
        ("handle", texture(3, 4), "an image of width 4 or a row with 4 channels"),
        ("count", texture(5), "needs an integer"),
        ("array", texture(3, 5), "needs an array"),
        ("pointer", texture(5), "needs an array"),
        ("scene", (texture(5), 1), r"argument 1 \(scene.image\)"),
    ],
)
def test_an_argument_that_does_not_suit_is_refused(name, value, message):
    with pytest.raises(cm.ArgumentError, match=message):
        kernel(name).pack(value)


def test_a_closed_texture_is_refused():
    with texture(3, 5) as closed:
        assert repr(closed) == "<cuda_mdspan.Texture float32 (3, 5), nearest, clamp>"
    closed.close()
    for use in kernel("image").pack, kernel("handle").pack, kernel("both").pack:
        with pytest.raises(cm.ArgumentError, match="has been closed"):
            use(closed)
    with pytest.raises(cm.ArgumentError, match="has been closed"):
        closed.update(np.zeros((3, 5), "f"))


@pytest.mark.parametrize(
    ("name", "value", "declared"),
    [
        ("both", texture(3, 4), "float, 2"),
        ("both", texture(3, 4, rank=1), "float4, 1"),
        ("both", texture(3, 5, 2, dtype="u1"), "uchar2, 2"),
        ("both", texture(3, 5, 4, rank=3), "float, 3"),
        ("both", texture(5, dtype="F"), "float2, 1"),
        ("volume", texture(3, 5, 4, dtype="h"), "short, 3"),
        ("colour", texture(3, 4), "float4, 1"),
        ("whole", texture(3, 5), "float, 2"),
    ],
)
def test_a_template_is_inferred_from_a_texture(name, value, declared):
    assert str(kernel(name).specialize(value).signature) == f"cuda_mdspan::sampler<{declared}>"


def test_a_sampler_that_no_texture_suits_is_a_compile_error():
    with pytest.raises(cm.CompileError, match="a texture has rank 1 to 3"):
        kernel("both<double, 2>")


def test_shapes_name_a_samplers_extents():
    resample = kernel("resample", shapes={"s": "h w", "out": "w h"})
    resample.pack(texture(3, 5), np.zeros((5, 3), "f"))
    with pytest.raises(cm.ArgumentError, match=r"w = 5, as in argument 1 \(s\) with shape \(3, 5\)"):
        resample.pack(texture(3, 5), np.zeros((3, 5), "f"))
