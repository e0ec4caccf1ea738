"""An array inside a struct is checked, ordered, staged and kept alive like any other."""

import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
import stand_in
from stand_in import DeviceArray, launches, new_stream
from support import HEADER, module, to_numpy

import cuda_mdspan as cm

SOURCE = (
    "#include <cuda/std/array>\n#include <cuda/std/optional>\n"
    + HEADER
    + """
struct Particles { shaped<const float, 'n'> mass; shaped<float, 'n'> speed; float push; };
struct World { const float* scale; Particles particles; };
template <class T> struct Column { view<T, 1> values; T step; };

__device__ void advance(Particles p, float scale) {
  for_each_index(p.speed.extents(), [&](auto i) { p.speed(i) += scale * p.push / p.mass(i); });
}
__global__ void kick(Particles particles) { advance(particles, 1); }
__global__ void step(World world) { advance(world.particles, world.scale ? *world.scale : 1); }
__global__ void momentum(Particles particles, shaped<float, 'n'> out) {
  for_each_index(out.extents(), [&](auto i) { out(i) = particles.mass(i) * particles.speed(i); });
}
__global__ void sum(cuda::std::array<view<const float, 1>, 2> terms,
                    cuda::std::optional<shaped<const float, 'n'>> bias, shaped<float, 'n'> out) {
  for_each_index(out.extents(), [&](auto i) {
    out(i) = terms[0](i) + terms[1](i) + (bias ? (*bias)(i) : 0);
  });
}
struct Pair { double a; long b; };
struct Span { const float* x; int n; };
__global__ void first(cuda::std::optional<const Pair*> p, double* out) { *out = p ? (*p)->a : -1; }
__global__ void last(Span span, double* out) { *out = span.x[span.n - 1]; }
template <class T> __global__ void shift(Column<T> column, view<const T, 1> by) {
  column.values(0) += column.step * by(0);
}
"""
)
VARIABLE = (
    HEADER
    + """
struct Table { view<const float, 1> values; int index; };
__device__ Table table{};
__global__ void look_up(float* out) { *out = table.values(table.index); }
"""
)


@dataclasses.dataclass
class Particles:
    mass: object
    speed: object
    push: object = 8


@pytest.fixture
def get(target):
    return module(SOURCE, target).get_kernel


@pytest.fixture
def particles(xp):
    """One kick gives them speeds of 2, 4 and 8."""
    return Particles(xp.asarray([1, 2, 4], np.float32)[::-1], xp.zeros(6, np.float32)[::2])


@pytest.mark.parametrize("form", [lambda p: p, vars, lambda p: (p.mass, p.speed, p.push)])
def test_a_struct_of_views_is_read_and_written(get, particles, form):
    get("kick").forall("n")(form(particles))
    assert particles.speed.tolist() == [2, 4, 8]


def test_structs_nest_and_hold_pointers(get, xp, particles):
    get("step").grid_stride()(world={"particles": particles, "scale": xp.full(1, 10, np.float32)})
    get("step")[1, 4]((None, particles))
    assert particles.speed.tolist() == [22, 44, 88]


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("mass", lambda x: x.astype(np.float64)),
        ("mass", lambda x: x[None]),
        ("mass", lambda x: None),
        ("speed", lambda x: x[:2]),
        ("push", lambda x: "hard"),
    ],
    ids=["dtype", "rank", "None", "extent", "number"],
)
def test_a_refusal_gives_the_path(get, particles, field, change):
    wrong = vars(particles) | {field: change(getattr(particles, field))}
    with pytest.raises(cm.ArgumentError, match=rf"argument 1 \(particles\.{field}\)"):
        get("kick")[1, 4](wrong)
    with pytest.raises(cm.ArgumentError, match=rf"argument 1 \(world\.particles\.{field}\)"):
        get("step")[1, 4]((None, wrong))
    assert not particles.speed.any()


def test_only_a_const_field_takes_a_read_only_array(get):
    fixed, speed = np.broadcast_to(np.float32(2), 3), np.zeros(3, np.float32)
    get("kick")[1, 4](Particles(fixed, speed))
    assert speed.tolist() == [4] * 3
    with pytest.raises(cm.ArgumentError, match=r"particles\.speed.*read-only"):
        get("kick")[1, 4](Particles(speed, fixed))


def test_a_name_has_one_value_inside_and_outside_a_struct(get, xp, particles):
    particles.speed += 3
    assert get("momentum").forall("n")(particles, cm.output()).tolist() == [12, 6, 3]
    with pytest.raises(cm.ArgumentError, match=r"particles\.mass"):
        get("momentum")[1, 4](particles, xp.zeros(4, np.float32))


def test_a_field_may_be_a_result(get, particles):
    assert get("kick")[1, 4](Particles(particles.mass, cm.output(fill=1))).tolist() == [3, 5, 9]


def test_an_array_of_views_and_an_optional_view(get, xp):
    x, launcher = xp.arange(3, dtype=np.float32), get("sum")[1, 4]
    assert launcher([x, x[::-1]], x, cm.output()).tolist() == [2, 3, 4]
    assert launcher((x, x), None, cm.output((2,))).tolist() == [0, 2]
    with pytest.raises(cm.ArgumentError, match=r"argument 2 \(bias\)"):
        launcher([x, x], x[:2], xp.zeros(3, np.float32))
    with pytest.raises(cm.ArgumentError, match=r"argument 1 \(terms\[1\]\)"):
        launcher([x, 1], None, xp.zeros(3, np.float32))


def test_a_template_takes_a_struct_of_the_type_that_its_other_arguments_give(get, xp):
    for dtype in (np.float32, np.int64):
        values = xp.ones(1, dtype)
        get("shift")[1, 1]({"values": values, "step": 2}, xp.full(1, 3, dtype))
        assert values.tolist() == [7]


def test_torch_hears_of_a_write_through_a_field(get, target, torch):
    particles = Particles(torch.ones(3, device=target), torch.ones(3, device=target))
    get("kick")[1, 4](particles)
    assert (particles.mass._version, particles.speed._version > 0) == (0, True)


def test_a_struct_is_a_graph_input(get, xp, particles):
    other = Particles(particles.mass, xp.zeros(3, np.float32), 4)
    with cm.Graph() as graph:
        given = graph.input(particles)
        get("kick").forall("n", stream=graph)(given)
        graph.launch()
        given.set(vars(other))
        other.push = 1000
        for wrong in (Particles(other.mass[:2], other.speed[:2]), Particles(other.mass, other.speed, "hard")):
            with pytest.raises(cm.ArgumentError):
                given.set(wrong)
        graph.launch()
    assert (particles.speed.tolist(), other.speed.tolist()) == ([2, 4, 8], [1, 2, 4])


def test_a_struct_holds_graph_inputs_and_the_rest_of_it_is_fixed(get, xp, particles):
    second = xp.zeros(3, np.float32)
    with cm.Graph() as graph:
        speed, push = graph.input(particles.speed), graph.input(8)
        fields = {"mass": xp.asarray([4, 2, 1], np.float32), "speed": speed, "push": push}
        alive = weakref.ref(fields["mass"])
        get("step")[1, 4, graph]({"scale": None, "particles": fields})
        fields.clear()
        gc.collect()
        graph.launch()
        speed.set(second)
        push.set(4)
        graph.launch()
        assert alive() is not None
    assert (particles.speed.tolist(), second.tolist()) == ([2, 4, 8], [1, 2, 4])


def test_a_variable_keeps_the_array_in_its_struct(target, xp):
    made, out = cm.Module(VARIABLE, target=target), xp.zeros(1, np.float32)
    table = {"values": xp.arange(8, dtype=np.float32)[::-2], "index": 1}
    made.set_global("table", table)
    alive = weakref.ref(table.pop("values"))
    gc.collect()
    made.get_kernel("look_up")[1, 1](out)
    assert (to_numpy(out)[0], alive() is not None) == (5, True)
    with pytest.raises(cm.Error, match="address"):
        pickle.dumps(made)


def test_a_bounds_check_sees_into_a_struct(target, xp):
    source = HEADER + "struct Box { view<float, 1> y; };\n__global__ void k(Box box) { box.y(3) = 0; }"
    with pytest.raises(cm.BoundsError, match=r"index \(3,\)"):
        module(source, target, check_bounds=True).get_kernel("k")[1, 1]({"y": xp.zeros(3, np.float32)})


def test_host_arrays_in_a_struct_are_written_and_share_memory_with_other_arguments(get):
    memory = np.array([1, 2, 4, 3, 3, 3], np.float32)
    get("momentum")[1, 4](Particles(memory[:3], memory[3:]), memory[3:])
    get("kick")[1, 4](Particles(memory[:3], memory[3:]))
    assert memory.tolist() == [1, 2, 4, 11, 10, 14]


@pytest.mark.stand_in
def test_a_field_chooses_the_device_and_is_staged_ordered_and_kept():
    kick, own, other = module(SOURCE).get_kernel("kick"), new_stream(1), new_stream(1)
    mass, fields = np.ones(4, np.float32), {"speed": DeviceArray(device=1, stream=own), "push": 1}
    kick[1, 4](fields | {"mass": mass})
    (launch,) = launches()
    assert (launch.device, launch.stream) == (1, int(own.handle))
    assert stand_in.address_in(launch.arguments[0]) not in (0, mass.ctypes.data)
    with pytest.raises(cm.ArgumentError, match="device"):
        kick[1, 4](fields | {"mass": DeviceArray(device=0)})
    fields["mass"] = DeviceArray(device=1)
    alive = weakref.ref(fields["mass"])
    with stand_in.held(own):
        kick[1, 4, other](fields)
        fields.clear()
        gc.collect()
        assert (launches(), alive() is not None) == ([], True)
    assert len(launches()) == 1


@pytest.mark.parametrize("length", [1, 2])
def test_an_array_as_large_as_its_optional_is_still_the_array(get, length):
    out = np.zeros(1)
    get("first")[1, 1](np.array([(1.5, 7)] * length, "f8, i8"), out)
    assert out[0] == 1.5


def test_one_array_is_not_cut_into_the_arrays_of_a_struct(get):
    with pytest.raises(cm.ArgumentError, match="a sequence of 2"):
        get("sum").pack(np.zeros((2, 3), np.float32), None, np.zeros(3, np.float32))


def test_a_record_is_refused_where_a_field_needs_a_shape(get):
    x = np.ones(2, np.float32)
    record = np.array((x.ctypes.data, 99), np.dtype("u8, i4", align=True))
    get("last").pack(record, np.zeros(1))
    with pytest.raises(cm.ArgumentError, match="holds only their addresses"):
        get("last", shapes={"span.x": "n"}).pack(record, np.zeros(1))
