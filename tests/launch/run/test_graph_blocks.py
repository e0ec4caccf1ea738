"""Graph.while_ and Graph.if_, on both targets."""

import contextlib
import os
import signal
import threading
import weakref

import numpy as np
import pytest
from graph_kernels import kernel, lines
from support import to_numpy

import cuda_mdspan as cm


@pytest.fixture(params=[False, True], ids=["straight", "parallel"])
def graph(request):
    with cm.Graph(parallel=request.param) as graph:
        yield graph


@pytest.fixture
def add(target, graph):
    return kernel("add", target)[1, 1, graph]


def numbers(xp, *values):
    return [xp.full((), value, np.int32) for value in values]


def test_a_loop_tests_its_flag_before_each_round(xp, graph, add):
    left, total = numbers(xp, 0, 0)
    with graph.while_(left):
        add(left, -1)
        add(total, 10)
    add(total, 1)
    for rounds, expected in (0, 1), (3, 32), (0, 33), (1, 44):
        left[...] = rounds
        graph.launch()
        assert (int(left), int(total)) == (0, expected)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
def test_a_flag_is_all_of_its_bytes_and_no_others(xp, graph, add, dtype):
    flags, (total,) = xp.asarray([1, 0, 1], dtype), numbers(xp, 0)
    with graph.if_(flags[1:2].reshape(1, 1)):
        add(total, 1)
    graph.launch()
    assert int(total) == 0
    flags[1] = 1 if dtype is bool else 1 << (8 * flags.itemsize - 2)
    graph.launch()
    assert int(total) == 1


def test_inputs_reach_flags_and_nested_bodies(xp, graph, add):
    three, two, total, other = numbers(xp, 3, 2, 0, 0)
    left, due, sum_, step = map(graph.input, (three, xp.ones((), bool), total, 1))
    with graph.while_(left):
        add(left, -1)
        with graph.if_(due):
            add(sum_, step)
    graph.launch()
    for placeholder, value in (left, two), (due, xp.full((), 256, np.int64)), (sum_, other), (step, 10):
        placeholder.set(value)
    graph.launch()
    with pytest.raises(cm.ArgumentError, match=r"Graph.if_\(\): the flag must be .*float32"):
        due.set(xp.zeros((), np.float32))
    two[...] = 1
    graph.launch()
    assert (int(total), int(other)) == (3, 30)


def test_a_result_starts_from_its_fill_in_each_round(xp, target, graph, add):
    (left,), x = numbers(xp, 3), xp.ones(1, np.uint32)
    with graph.while_(left):
        add(left, -1)
        result = kernel("mix", target)[1, 1, graph](x, cm.output(fill=2), 0, 0)
        kernel("increment", target)[1, 1, graph](x)
    graph.launch()
    assert to_numpy(result).tolist() == [2 * 31 + 3]


def test_a_body_follows_an_input_to_another_variant(xp, target, graph, add):
    (left,), memory = numbers(xp, 2), xp.zeros(1 << 19, np.uint32)
    y = graph.input(memory[: 1 << 18])
    with graph.while_(left):
        add(left, -1)
        kernel("increment", target).grid_stride(stream=graph)(y)
    graph.launch()
    left[...] = 3
    y.set(memory[1::2])
    graph.launch()
    assert to_numpy(memory[[0, 1, -2, -1]]).tolist() == [2, 5, 0, 3]


def test_a_block_may_be_empty(xp, target, graph, add):
    yes, no, total = numbers(xp, 1, 0, 0)
    with graph.if_(yes):
        pass
    with graph.while_(no):
        pass
    with graph.if_(yes):
        kernel("increment", target).forall(0, stream=graph)(xp.zeros(0, np.uint32))
    add(total, 1)
    graph.launch()
    assert int(total) == 1


def test_blocks_nest_up_to_a_limit(xp, graph, add):
    yes, total = numbers(xp, 1, 0)
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(graph.if_(yes))
            add(total, 1)
        with pytest.raises(cm.LaunchError, match="nested only 32 deep"):
            stack.enter_context(graph.if_(yes))
    graph.launch()
    assert int(total) == 32


@pytest.mark.parametrize(
    "flag",
    [True, np.int32(1), None, [1], np.ones(2, int), np.ones(0, int), np.ones(1), cm.output()],
    ids=repr,
)
def test_a_flag_of_the_wrong_kind_is_refused(graph, flag):
    message = r"Graph.while_\(\): the flag must be an array of one bool or integer"
    with pytest.raises(cm.ArgumentError, match=message), graph.while_(flag):
        pass
    assert str(graph) == "an empty Graph"


def test_a_flag_from_another_graph_is_refused(graph):
    with pytest.raises(cm.ArgumentError, match="input of another Graph"), graph.if_(cm.Graph().input(1)):
        pass


def test_an_exception_leaves_nothing_of_its_block(xp, graph, add):
    yes, total, dropped = numbers(xp, 1, 0, 0)
    step, watch = graph.input(1), weakref.ref(dropped)
    with graph.if_(yes):
        add(total, step)
        with contextlib.suppress(cm.ArgumentError), graph.while_(yes):
            with graph.if_(yes):
                add(dropped, step)
            add(total, "no number")
        add(total, step)
    del dropped
    assert watch() is None
    assert lines(graph) == ["1: if", "  2: add", "  3: add after 2"]
    graph.launch()
    step.set(10)
    graph.launch()
    assert int(total) == 22


def test_a_block_and_a_replay_exclude_each_other(xp, graph, add):
    yes, total = numbers(xp, 1, 0)
    with graph.if_(yes):
        with pytest.raises(cm.LaunchError, match="cannot be replayed inside its own"):
            graph.launch()
        add(total, 1)
    graph.launch()
    with pytest.raises(cm.LaunchError, match=r"Graph.if_\(\) cannot be recorded"), graph.if_(yes):
        pass
    assert int(total) == 1


def test_blocks_must_end_in_order(graph):
    outer, inner = (graph.if_(np.ones(1, bool)) for _ in range(2))
    outer.__enter__()
    inner.__enter__()
    with pytest.raises(cm.LaunchError, match="ends before one that began inside it"):
        outer.__exit__(None, None, None)
    inner.__exit__(None, None, None)
    assert str(graph) == "an empty Graph"


def test_a_graph_may_be_closed_inside_a_block(graph):
    with graph.while_(np.ones(1, bool)):
        graph.close()
    assert str(graph) == "a closed Graph"


@pytest.mark.own_process
@pytest.mark.parametrize("is_empty", [False, True])
def test_ctrl_c_stops_an_endless_loop_on_the_cpu(is_empty):
    (more, total), graph = numbers(np, 1, 0), cm.Graph()
    with graph.while_(more):
        if not is_empty:
            kernel("put")[1, 1, graph](total, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        graph.launch()
    more[...] = 0
    graph.launch()
    assert total == (not is_empty)
