"""What the launches of a parallel graph wait for, as `str` shows it."""

import numpy as np
import pytest
from graph_kernels import kernel, lines
from support import HEADER, to_numpy

import cuda_mdspan as cm


@pytest.fixture
def graph():
    with cm.Graph(parallel=True) as graph:
        yield graph


@pytest.fixture
def mix(graph):
    return lambda x, y: kernel("mix")[1, 1, graph](x, y, 0, 0)


def arrays(count, xp=np):
    return [xp.ones(4, np.uint32) for _ in range(count)]


def test_a_straight_graph_lists_each_launch_after_the_last():
    flag, graph = np.zeros((), np.int32), cm.Graph()
    assert str(graph) == "an empty Graph"
    kernel("put")[1, 1, graph](flag, 1)
    with graph.while_(flag):
        kernel("increment")[1, 1, graph](*arrays(1))
        with graph.if_(flag):
            kernel("add")[1, 1, graph](flag, -1)
    kernel("increment")[1, 1, graph](*arrays(1))
    expected = ["1: put", "2: while after 1", "  3: increment", "  4: if after 3", "    5: add"]
    assert lines(graph) == [*expected, "6: increment after 2"]
    graph.close()
    assert str(graph) == "a closed Graph"


def test_readers_run_side_by_side_between_writers(graph, mix):
    a, b, c, d = arrays(4)
    for x, y in (d, a), (a, b), (a, c), (d, a):
        mix(x, y)
    assert lines(graph) == ["1: mix", "2: mix after 1", "3: mix after 1", "4: mix after 2, 3"]


def test_views_that_only_interleave_do_not_wait(graph):
    table = np.zeros((4, 3), np.uint32)
    for view in *table.T, table[0, 1:], table[:0, 0]:
        kernel("increment")[1, 1, graph](view)
    assert lines(graph)[2:] == ["3: increment", "4: increment after 2, 3", "5: increment"]


def test_a_fill_is_read_and_a_result_is_written(graph, mix):
    a, b, c = arrays(3)
    mix(a, b)
    mix(mix(a, cm.output(fill=b)), c)
    mix(a, b)
    assert lines(graph) == ["1: mix", "2: mix after 1", "3: mix after 2", "4: mix after 2"]


def test_a_block_waits_for_its_flag_and_for_what_its_body_touches(graph, mix):
    (a, b, c, d), flag = arrays(4), np.zeros((), np.int32)
    kernel("put")[1, 1, graph](flag, 1)
    mix(a, b)
    mix(a, d)
    with graph.if_(flag):
        mix(a, c)
        mix(a, b)
    kernel("put")[1, 1, graph](flag, 0)
    assert lines(graph)[3:] == ["4: if after 1, 2", "  5: mix", "  6: mix", "7: put after 4"]


def test_the_edges_follow_an_input(xp, target, graph):
    a, b, c, d = arrays(4, xp)
    x = graph.input(c)
    kernel("mix", target)[1, 1, graph](a, b, 0, 60_000 * (target == "cuda"))
    kernel("mix", target)[1, 1, graph](x, d, 0, 0)
    for value in c, b, c, c.copy(), b:
        waits, expected = (" after 1", 32) if value is b else ("", 1)
        b[...], d[...] = 1, 0
        x.set(value)
        graph.launch()
        assert to_numpy(d).tolist() == [expected] * 4
        assert lines(graph)[1] == f"2: mix{waits}"


def test_two_inputs_that_come_to_share_memory_are_ordered(graph):
    a, b, c = arrays(3)
    first, second = graph.input(a), graph.input(b)
    for each in first, second:
        kernel("increment")[1, 1, graph](each)
    assert lines(graph)[1] == "2: increment"
    first.set(c)
    second.set(c)
    assert lines(graph)[1] == "2: increment after 1"


def test_the_edges_follow_the_fields_of_an_input(graph):
    a, b = arrays(2)
    job = graph.input({"x": a, "y": b})
    kernel("take_job")[1, 1, graph](job)
    kernel("take_job")[1, 1, graph]((a, None))
    assert lines(graph)[1] == "2: take_job"
    job.set({"x": b, "y": a})
    assert lines(graph)[1] == "2: take_job after 1"


def test_views_beyond_those_that_are_told_apart_only_wait_for_more(graph):
    table = np.zeros((2, 600), np.uint32)
    for x, y in zip(table.T[300:], table.T[:300], strict=True):
        kernel("mix")[1, 1, graph](x, y, 1, 0)
    for column in table.T:
        kernel("mix")[1, 1, graph](column, column, 1, 0)
    graph.launch()
    assert table.tolist() == [[33] * 300 + [1] * 300] * 2
    assert lines(graph)[127] == "128: mix"


def test_a_writer_is_waited_for_from_any_distance(graph, mix):
    a, b, c, d = arrays(4)
    mix(a, b)
    for _ in range(5000):
        mix(a, c)
    mix(b, d)
    assert lines(graph)[-1] == "5002: mix after 1"


@pytest.mark.parametrize(
    ("name", "args", "reason"),
    [
        ("mix_beyond", (np.zeros(2, np.uint32), 0, 0), "is a pointer"),
        ("mix_beyond", (4096, 0, 0), "is a pointer"),
        ("take_pointers", (np.zeros(2, np.uint64),), "may hold addresses"),
        ("take_links", (np.zeros(2, [("next", np.uint64)]),), "may hold addresses"),
        ("take_union", (np.void(bytes(8)),), "may hold addresses"),
    ],
)
def test_a_launch_of_unknown_reach_runs_alone(graph, mix, name, args, reason):
    for at in range(5):
        kernel(name)[1, 1, graph](*args) if at == 2 else mix(*arrays(2))
    alone = f"3: {name} after 1, 2 (alone: argument 1 {reason})"
    assert lines(graph)[2:] == [alone, "4: mix after 3", "5: mix after 3"]


def test_a_block_with_such_a_launch_runs_alone(graph, mix):
    mix(*arrays(2))
    with graph.if_(np.ones(1, bool)):
        kernel("mix_beyond")[1, 1, graph](None, 0, 0)
    mix(*arrays(2))
    assert [line for line in lines(graph) if line[0] != " "] == ["1: mix", "2: if after 1", "4: mix after 2"]


def test_a_texture_is_a_copy_and_waits_for_nothing(graph, mix):
    mix(*arrays(2))
    kernel("take_texture")[1, 1, graph](cm.Texture(np.ones(4, np.float32)))
    assert lines(graph)[1] == "2: take_texture"


def test_a_tuned_launch_is_ordered_by_its_arrays(graph):
    tuned = cm.autotune([kernel("increment")[1, block, graph] for block in (1, 2)])
    for array in arrays(2) * 2:
        tuned(array)
    assert lines(graph)[1:3] == ["2: increment", "3: increment after 1"]


def test_a_kernel_that_may_write_a_variable_runs_alone(graph, target, unchecked):
    module = cm.Module("__device__ int n; __global__ void put(int value) { n = value; }", target=target)
    for value in 1, 2:
        module.get_kernel("put")[1, 1, graph](value)
    graph.launch()
    assert module.get_global("n") == 2
    assert (
        lines(graph)[1] == "2: put after 1 (alone: it may write the variable n, or follow an address in it)"
    )


def test_a_variable_that_gets_an_array_between_replays_is_noticed(graph, xp, target, unchecked):
    source = """__constant__ view<const unsigned, 1> table;
    __global__ void look_up(view<unsigned, 1> y) { if (table.size()) y(0) = table(0); }"""
    module, (a, b, c) = cm.Module(HEADER + source, target=target), arrays(3, xp)
    kernel("mix", target)[1, 1, graph](a, b, 0, 60_000 * (target == "cuda"))
    module.get_kernel("look_up")[1, 1, graph](c)
    graph.launch()
    assert lines(graph)[1] == "2: look_up"
    module.set_global("table", b)
    graph.launch()
    assert int(c[0]) == 32 * 31 + 1


def test_a_launch_that_is_recorded_after_a_listing_gets_its_edges(graph, mix):
    a, b = arrays(2)
    mix(a, b)
    assert lines(graph) == ["1: mix"]
    mix(b, a)
    assert lines(graph) == ["1: mix", "2: mix after 1"]
