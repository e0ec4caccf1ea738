"""Textures on a device: what reaches the driver, how they are ordered, and how long they live."""

import gc
import struct

import gate
import numpy as np
import pytest
import stand_in
from cuda.core import Device, LaunchConfig, Program
from cuda.core import texture as core_texture
from stand_in import DeviceArray, held, launches, memory_at, new_stream
from support import HEADER, module

import cuda_mdspan as cm

SOURCE = (
    HEADER
    + """
__global__ void pick(sampler<float, 2> s, float* out) { *out = s(1, 2); }
__global__ void fetch(cudaTextureObject_t t, float* out) { *out = tex2D<float>(t, 2.5f, 1.5f); }
__global__ void store(cudaSurfaceObject_t s, float value) { surf2Dwrite(value, s, 2 * sizeof(float), 1); }
__constant__ cudaTextureObject_t stored;
__global__ void from_variable(float* out) { *out = tex2D<float>(stored, 2.5f, 1.5f); }
"""
)
IMAGE = np.arange(15, dtype=np.float32).reshape(3, 5)


def kernel(name):
    return module(SOURCE).get_kernel(name)


def on_stand_in(array, **settings):
    made = DeviceArray(array.shape, **settings)
    made.contents[...] = array
    return made


def contents(argument, device=0):
    return memory_at(stand_in.texture(argument, device).data, IMAGE.shape).tolist()


def core_objects():
    """A texture and a surface of cuda.core, on one array that holds IMAGE."""
    device = Device()
    device.set_current()
    array = device.create_opaque_array(core_texture.OpaqueArrayOptions((5, 3), "float32", 1, True))
    array.copy_from(IMAGE, stream=device.default_stream)
    device.default_stream.sync()
    resource = core_texture.ResourceDescriptor.from_opaque_array(array)
    options = core_texture.TextureObjectOptions()
    texture = device.create_texture_object(resource=resource, options=options)
    return texture, device.create_surface_object(resource=resource)


@pytest.mark.stand_in
def test_each_device_gets_a_copy_with_the_textures_settings():
    texture = cm.Texture(IMAGE, filter="nearest", address="mirror")
    for device in 0, 1:
        kernel("pick")[1, 1](texture, DeviceArray(device=device))
        (launch,) = launches()
        made = stand_in.texture(launch.arguments[0], device)
        assert (made.width, made.height, made.depth, made.channels) == (5, 3, 0, 1)
        assert (made.format, made.address, made.filter, made.flags & 2) == (0x20, 2, 0, 2)
        assert launch.arguments[0][8:36] == struct.pack("3i3fi", 3, 5, 0, 1 / 3, 1 / 5, 0, 1)
        assert contents(launch.arguments[0], device) == IMAGE.tolist()
    texture.update(on_stand_in(IMAGE * 2, device=1))
    assert contents(launch.arguments[0], 0) == contents(launch.arguments[0], 1) == (IMAGE * 2).tolist()

    out = np.zeros(1, np.float32)
    kernel("fetch")[1, 1](cm.Texture(on_stand_in(IMAGE, device=1)), out)
    assert launches()[0].device == 1
    source = HEADER + "__global__ void pick(sampler<float, 2> s, float* out) { *out = s(1, 2); }"
    module(source, "cpu").get_kernel("pick")[1, 1](texture, out)
    assert out[0] == 14
    texture.close()
    assert stand_in.texture(launch.arguments[0], 0) is stand_in.texture(launch.arguments[0], 1) is None
    assert stand_in.current_device() is None


@pytest.mark.stand_in
def test_an_update_comes_after_queued_kernels_and_before_later_ones():
    producer, first, second = new_stream(), new_stream(), new_stream()
    texture, out, graph = cm.Texture(IMAGE), DeviceArray(), cm.Graph()
    (handle, _) = kernel("fetch").pack(texture, out)
    kernel("fetch")[1, 1, graph](texture, out)
    uses = [lambda stream: kernel("fetch")[1, 1, stream](texture, out), graph.launch]
    for step, use in enumerate(uses, 1):
        fresh = on_stand_in(IMAGE + step, stream=producer)
        with held(first):
            use(first)
            uses[0](second)
            assert len(launches()) == 1, "kernels that only read do not wait for each other"
            texture.update(fresh)
            use(second)
            assert contents(handle) == (IMAGE + step - 1).tolist()
            assert not launches()
        assert contents(handle) == (IMAGE + step).tolist()
        assert len(launches()) == 2
    with held(producer):
        late = on_stand_in(IMAGE, stream=producer)
        texture = cm.Texture(late)
        kernel("fetch")[1, 1, first](texture, out)
        late.contents[...] = IMAGE * 5
        assert not launches()
    assert contents(launches()[0].arguments[0]) == (IMAGE * 5).tolist()


@pytest.mark.stand_in
def test_a_strided_device_array_is_gathered_on_its_stream(monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_SANITIZE", "1")  # That is for the user's modules alone.
    stream = new_stream()
    array = on_stand_in(IMAGE, stream=stream)
    array.__cuda_array_interface__ |= {"shape": (5, 3), "strides": (4, 20)}
    before = stand_in.device_bytes()
    cm.Texture(array)
    (launch,) = launches()
    assert (launch.stream, stand_in.address_in(launch.arguments[0])) == (int(stream.handle), array.address)
    assert b"".join(launch.arguments[2:]) == struct.pack("4I4q", 1, 1, 5, 3, 0, 0, 4, 20)
    assert stand_in.device_bytes() == before


@pytest.mark.stand_in
def test_textures_and_surfaces_live_until_their_kernels_are_done():
    stream, out = new_stream(), DeviceArray()
    texture, (theirs, surface), graph = cm.Texture(IMAGE), core_objects(), cm.Graph()
    replayed = cm.Texture(IMAGE)
    handles = [kernel("fetch").pack(each, out)[0] for each in (texture, theirs, surface, replayed)]
    assert handles[1] == struct.pack("Q", theirs.handle)
    kernel("fetch")[1, 1, graph](replayed, out)
    with held(stream):
        kernel("fetch")[1, 1, stream](texture, out)
        kernel("fetch")[1, 1, stream](theirs, out)
        kernel("store")[1, 1, stream](surface, 1)
        graph.launch(stream)
        for each in texture, replayed, graph:
            each.close()
        del theirs, surface
        gc.collect()
        assert all(map(stand_in.texture, handles))
    assert [launch.arguments[0] for launch in launches()] == handles
    kernel("fetch")[1, 1](0, out)
    assert not any(map(stand_in.texture, handles))

    dropped = cm.Module(SOURCE)
    dropped.set_global("stored", core_objects()[0])
    handle = dropped.get_global("stored").tobytes()
    with held(stream):
        dropped.get_kernel("from_variable")[1, 1, stream](0)
        del dropped
        gc.collect()
        assert stand_in.texture(handle)
    kernel("fetch")[1, 1](0, out)
    assert not stand_in.texture(handle)

    builder, texture = Device().create_stream().create_graph_builder().begin_building(), cm.Texture(IMAGE)
    kernel("fetch")[1, 1, builder](texture, out)
    captured = builder.end_building().complete()
    texture.update(IMAGE * 2)
    texture.close()
    captured.launch(stream)
    assert contents(launches()[-1].arguments[0]) == (IMAGE * 2).tolist()


@pytest.mark.stand_in
def test_what_a_device_cannot_use_is_refused():
    texture, surface = core_objects()
    with pytest.raises(cm.ArgumentError, match="is on device 0, while an earlier array is on device 1"):
        kernel("fetch")[1, 1](texture, DeviceArray(device=1))
    with pytest.raises(cm.ArgumentError, match="declare a cudaTextureObject_t"):
        kernel("pick")[1, 1](texture, DeviceArray())
    with pytest.raises(cm.ArgumentError, match="compiled for the CPU target"):
        module("__global__ void k(cudaTextureObject_t) {}", "cpu").get_kernel("k")[1, 1](texture)
    stock = Program("__global__ void k(cudaTextureObject_t) {}", "c++").compile(
        "cubin", name_expressions=["k"]
    )
    cm.launch(None, LaunchConfig(grid=1, block=1), stock.get_kernel("k"), texture)
    assert launches()[0].arguments == [struct.pack("Q", texture.handle)]
    for closed in texture, surface:
        closed.close()
        with pytest.raises(cm.ArgumentError, match="has been closed"):
            kernel("store")[1, 1](closed, 1)
    stream = Device().create_stream()
    array, builder = on_stand_in(IMAGE, stream=stream), stream.create_graph_builder().begin_building()
    with pytest.raises(cm.LaunchError, match="during a capture"):
        cm.Texture(array)
    builder.end_building()


@pytest.mark.gpu
def test_on_a_gpu_an_update_and_a_close_wait_for_a_queued_kernel(cupy):
    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    texture, fresh, out = cm.Texture(IMAGE), cupy.asarray(IMAGE * 2), cupy.zeros(2, np.float32)
    kernel("pick")[1, 1](texture, out)
    cupy.cuda.Device().synchronize()
    with gate.held(first):
        cm.launch(first, LaunchConfig(grid=1, block=1), kernel("pick"), texture, out, order_streams=False)
        texture.update(fresh)
        cm.launch(
            second, LaunchConfig(grid=1, block=1), kernel("pick"), texture, out[1:], order_streams=False
        )
        texture.close()
    assert out.tolist() == [7, 14]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cuda.core", "cupy"])
def test_on_a_gpu_other_libraries_textures_and_surfaces_work(cupy, library):
    if library == "cupy":
        made, runtime = cupy.cuda.texture, cupy.cuda.runtime
        channel = made.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
        array = made.CUDAarray(channel, 5, 3, flags=runtime.cudaArraySurfaceLoadStore)
        array.copy_from(IMAGE)
        resource = made.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
        clamp = (runtime.cudaAddressModeClamp,) * 2
        sampling = made.TextureDescriptor(clamp, runtime.cudaFilterModePoint, runtime.cudaReadModeElementType)
        texture, surface = made.TextureObject(resource, sampling), made.SurfaceObject(resource)
    else:
        texture, surface = core_objects()
    out = cupy.zeros(2, np.float32)
    kernel("fetch")[1, 1](texture, out)
    kernel("store")[1, 1](surface, 42)
    kernel("fetch")[1, 1](texture, out[1:])
    assert out.tolist() == [7, 42]


@pytest.mark.parametrize(("dtype", "offset"), [("u1", 0), ("f4", 0), ("f4", 1)])
def test_the_kernel_that_gathers_makes_any_view_contiguous(target, xp, dtype, offset):
    size = np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(0, 100, 1000, np.uint8)
    strides = (size, -40 * size, 8 * size, 2 * size)
    view, memory = np.ndarray((2, 3, 5, 4), dtype, data, 400 + offset, strides), xp.asarray(data)
    gather = module("#include <cuda_mdspan/detail/gather.cuh>", target).get_kernel(
        f"cuda_mdspan::detail::gather<{size}, {1 if offset else size}>"
    )
    out = xp.zeros(view.nbytes, np.uint8)
    gather[2, 7](memory[400 + offset :], out, view.shape, *strides)
    assert bytes(out.tolist()) == view.tobytes()
