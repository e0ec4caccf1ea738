"""Which candidate `autotune` keeps, for which arguments, and for how long."""

import dataclasses
import logging
import threading

import numpy as np
import pytest
from support import to_numpy
from tuning_kernels import QUICK, SLOW, kernel, tuned, was_timed

import cuda_mdspan as cm

pytestmark = pytest.mark.usefixtures("no_known_choices")

TEMPLATES = """
template <class T, int Step> __global__ void slowly(const T* x, T* y) {
  static_assert(Step > 0, "a step is positive");
  if (threadIdx.x == 0) for (auto start = clock64(); clock64() - start < 1000000 * Step;) {}
  y[threadIdx.x] += x[threadIdx.x];
}
__global__ void quickly(const float* x, float* y) { y[threadIdx.x] += x[threadIdx.x]; }
"""


@pytest.fixture
def tunings(caplog):
    """Counts the times that candidates have been tried."""
    caplog.set_level(logging.INFO, "cuda_mdspan")
    return lambda: sum(record.getMessage().startswith("tuned") for record in caplog.records)


def ones(xp, *shape):
    return xp.ones(shape, np.float32)


@pytest.mark.parametrize("blocks", [(SLOW, QUICK, SLOW), (QUICK, SLOW)])
def test_it_keeps_the_fastest(target, xp, blocks):
    candidates = [kernel("add", target)[1, block] for block in blocks]
    fast = cm.autotune(iter(candidates))
    assert isinstance(fast, cm.Launcher)
    assert fast.choices == []
    assert fast(ones(xp, 100), ones(xp, 100)) is None
    (choice,) = fast.choices
    assert choice.kind == "float32[128], float32[128]"
    assert choice.best == blocks.index(QUICK)
    assert choice.launcher is candidates[choice.best]
    assert 0 < choice.seconds[choice.best] < choice.seconds[blocks.index(SLOW)]
    assert f"* candidate {choice.best}, add[1, 4]: " in str(choice)


def test_extents_are_rounded_up_to_powers_of_two(target, xp, tunings):
    fast = tuned("add", target)
    for size in (5, 8, 9, 7, 16, 0, 1, 5, 0):
        y = ones(xp, size)
        fast(ones(xp, size), y)
        assert to_numpy(y).tolist() == [2] * size
    assert [choice.kind for choice in fast.choices] == [f"float32[{n}], float32[{n}]" for n in (8, 16, 0, 1)]
    assert tunings() == 4


def test_each_layout_is_a_kind(target, xp):
    fast, x = tuned("add_rows", target), ones(xp, 8, 8)
    layouts = [ones(xp, 4, 4), ones(xp, 4, 4).T, x[:4, :4], x[:4, ::2], x[:4, :4][::-1]]
    for each in [*layouts, xp.broadcast_to(x[0, :4], (4, 4))] * 2:
        fast(each, ones(xp, 4, 4))
    ranks = [choice.kind.removesuffix(", float32[4, 4]").partition("ranked ")[2] for choice in fast.choices]
    assert ranks == ["", "[1, 2]", "[2, 1]", "[3, 2]", "[-2, 1]", "[0, 1]"]


def test_a_number_counts_only_where_it_sizes_a_result(target, xp):
    count_up = kernel("count_up", target, y="n")
    fast = cm.autotune([count_up[1, SLOW], count_up[1, QUICK]])
    for size in (3, 4, 30, 3):
        # With no array to follow, a result is NumPy's.
        assert fast(cm.output(fill=1), size).tolist() == list(range(1, size + 1))
    assert [choice.kind for choice in fast.choices] == ["float32[4], int32", "float32[32], int32"]

    fast = tuned("count_up", target)
    for size in (1, 30):
        fast(ones(xp, 32), size)
    fast(cm.output(64, fill=0), 1)
    fast(cm.output(128, fill=0), 1)
    assert [choice.kind for choice in fast.choices] == [f"float32[{n}], int32" for n in (32, 64, 128)]


def test_keywords_and_positions_are_one_kind(target, xp):
    fast, x, y = tuned("add", target), ones(xp, 8), ones(xp, 8)
    fast(y=y, x=x)
    fast(x, y)
    fast(x, y=y)
    assert to_numpy(y).tolist() == [4] * 8
    assert len(fast.choices) == 1
    with pytest.raises(cm.ArgumentError, match="'z'"):
        fast(x, z=y)


def test_keywords_are_refused_where_a_candidate_has_them_in_another_order(target, xp):
    source = "__global__ void {}(float* y, float {}, float {}) {{ *y = a - b; }}\n"
    get = cm.Module(source.format("ab", *"ab") + source.format("ba", *"ba"), target=target).get_kernel
    fast = cm.autotune([get("ab")[1, 1, None, 1 << 30], get("ba")[1, 1]])
    with pytest.raises(cm.ArgumentError, match="candidate 1 has its parameter b in another place"):
        fast(ones(xp, 1), a=3.0, b=1.0)


def test_the_fields_of_a_struct_make_its_kind(target, xp, tunings):
    fast, job = tuned("run_job", target), dataclasses.make_dataclass("Job", ["x", "y", "a"])
    for size in (8, 64, 8, 64):
        x, y = ones(xp, size), ones(xp, size)
        fast({"x": x, "y": y, "a": 2})
        fast((x, y, 3.0))
        assert to_numpy(fast(job(x, cm.output(fill=y), 1))).tolist() == [7] * size
    assert [choice.kind for choice in fast.choices] == [
        f"float32[{n}], float32[{n}], float32" for n in (8, 64)
    ]
    assert tunings() == 2


def test_templates_and_plain_kernels_take_turns_and_a_failed_compile_is_passed_over(target, xp):
    get_kernel = cm.Module(TEMPLATES, target=target).get_kernel
    fast = cm.autotune([get_kernel(name)[1, 8] for name in ("slowly<auto, 0>", "slowly<auto, 1>", "quickly")])
    for dtype in (np.float32, np.int32) * 3:
        x = xp.arange(8, dtype=dtype)
        y = fast(x, cm.output(8, fill=1))
        assert (y.dtype, to_numpy(y).tolist()) == (dtype, list(range(1, 9)))
    floats, integers = fast.choices
    assert (floats.best, integers.best) == (2, 1)
    assert "a step is positive" in floats.reasons[0]
    assert "float32" in integers.reasons[2]


def test_those_that_exceed_a_limit_are_passed_over(target, xp):
    add, y = kernel("add", target), ones(xp, 8)
    fast = cm.autotune([kernel("add_narrowly", target)[1, 128], add[1, 4, None, 1 << 20], add[1, SLOW]])
    fast(ones(xp, 8), y)
    assert to_numpy(y).tolist() == [2] * 8
    (choice,) = fast.choices
    assert (choice.best, choice.seconds[:2], choice.reasons[2]) == (2, (None, None), None)
    assert "128 threads" in choice.reasons[0]
    assert "shared memory" in choice.reasons[1]


def test_if_none_can_run_the_error_says_why_for_each(target, xp):
    fast = cm.autotune(
        [kernel("add_narrowly", target).forall("n", block=128), kernel("add_eight", target)[1, 4]]
    )
    each = r"(?s)0, add_narrowly.forall\('n', block=128\): .*128 threads.*candidate 1, add_eight.*extent"
    with pytest.raises(cm.LaunchError, match=each):
        fast(ones(xp, 4), ones(xp, 4))
    assert fast.choices == []


def test_a_bad_argument_is_refused_as_by_any_launcher(target, xp):
    fast, x = tuned("add", target), ones(xp, 8)
    for _ in ("before tuning", "after"):
        for args in [(x, ones(xp, 7)), (x,), (x, "y"), (x, cm.output(fill=xp.ones(8, np.int32), dtype="f4"))]:
            with pytest.raises(cm.ArgumentError) as plain:
                kernel("add", target)[1, 4](*args)
            with pytest.raises(cm.ArgumentError) as found:
                fast(*args)
            assert str(found.value) == str(plain.value)
        fast(x, ones(xp, 8))


@pytest.mark.parametrize(
    ("name", "block", "sizes"), [("add_eight", 4, (8, 7)), ("add_narrowly", "3*n", (21, 22))]
)
def test_the_next_best_runs_what_the_kept_one_cannot(target, xp, name, block, sizes):
    fast = cm.autotune([kernel("add", target)[1, SLOW], kernel(name, target)[1, block]])
    for size in sizes * 2:
        y = ones(xp, size)
        fast(ones(xp, size), y)
        assert to_numpy(y).tolist() == [2] * size
    assert [choice.best for choice in fast.choices] == [1]


def test_each_call_gets_the_configuration_of_its_own_kind(target, xp):
    # With an error of 1, variant 3 shows that it ran. It is the quicker one, and cannot run 64 elements.
    copy = kernel("copy", target)
    fast = cm.autotune([copy[1, SLOW], copy[1, ("16*n", 3)]], atol=1)
    for size in (2, 2, 2, 64, 64, 64, 2, 2, 64):
        assert to_numpy(fast(ones(xp, size), cm.output(), 1.0)).tolist() == [1 + (size == 2)] * size


def test_threads_tune_once_between_them(target, xp, tunings):
    fast, start = tuned("add", target), threading.Barrier(4)
    arrays = [ones(xp, 8) for _ in range(4)]

    def work(y):
        start.wait()
        for _ in range(20):
            fast(ones(xp, 8), y)

    threads = [threading.Thread(target=work, args=(y,)) for y in arrays]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [to_numpy(y).tolist() for y in arrays] == [[21] * 8] * 4
    assert tunings() == 1


class TestCache:
    def test_another_tuner_of_the_same_candidates_tries_none(self, target, xp, tunings):
        first, second = tuned("add", target), tuned("add", target)
        for fast in (first, second):
            fast(ones(xp, 8), ones(xp, 8))
        assert tunings() == 1
        assert (second.choices[0].best, second.choices[0].seconds) == (1, first.choices[0].seconds)

    def test_other_candidates_or_tolerances_are_tried_anew(self, target, xp, tunings):
        for fast in (tuned("add", target), tuned("add", target, (QUICK, SLOW)), tuned("add", target, rtol=0)):
            fast(ones(xp, 8), ones(xp, 8))
        assert tunings() == 3

    def test_a_choice_belongs_to_the_code(self, target, xp, tunings):
        for step, count in [(1, 1), (1, 1), (2, 2)]:
            source = f"__global__ void step(float* y) {{ *y += {step}; }}"
            cm.autotune([cm.Module(source, target=target).get_kernel("step")[1, 1]])(ones(xp, 1))
            assert tunings() == count

    def test_a_damaged_entry_is_a_miss(self, target, xp, tunings, no_known_choices):
        tuned("add", target)(ones(xp, 8), ones(xp, 8))
        (entry,) = [path for path in no_known_choices.rglob("*") if path.is_file()]
        entry.write_bytes(entry.read_bytes()[:-3])
        tuned("add", target)(ones(xp, 8), ones(xp, 8))
        assert tunings() == 2

    def test_with_the_cache_off_a_tuner_still_remembers(self, target, xp, tunings, monkeypatch):
        monkeypatch.setenv("CUDA_MDSPAN_CACHE", "0")
        for fast in [tuned("add", target)] * 3 + [tuned("add", target)]:
            fast(ones(xp, 8), ones(xp, 8))
            assert was_timed(fast)
        assert tunings() == 2


class TestMistakes:
    @pytest.mark.parametrize(
        ("make", "says"),
        [
            (lambda add: [], "at least one launcher"),
            (lambda add: add[1, 4], "takes a list of launchers, not .*Launcher"),
            (lambda add: add, "takes a list of launchers, not .*Kernel"),
            (lambda add: [add[1, 4], add], r"(?s)candidate 1 must be a launcher, not .*Kernel.*forall"),
            (lambda add: [cm.autotune([add[1, 4]])], "itself tuned"),
            (lambda add: [add[1, 4], add[1, 4, cm.Graph()]], "candidate 1 has another stream"),
        ],
    )
    def test_what_is_no_list_of_like_launchers(self, make, says):
        with pytest.raises(cm.ArgumentError, match=says):
            cm.autotune(make(kernel("add", "cpu")))

    @pytest.mark.parametrize("value", [-1, float("nan"), "0.1"])
    def test_what_is_no_tolerance(self, value):
        with pytest.raises(cm.ArgumentError, match="rtol must be a number that is not negative"):
            tuned("add", "cpu", rtol=value)

    def test_two_targets(self):
        other = cm.Module("__global__ void k() {}", target="cuda").get_kernel("k")
        with pytest.raises(cm.ArgumentError, match="different targets"):
            cm.autotune([kernel("add", "cpu")[1, 4], other[1, 4]])
