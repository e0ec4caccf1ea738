"""Times the candidates in turns, so that a drifting clock hits all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

from cuda_mdspan._targets import Bench

_BUDGET = 0.15  # seconds, after which timing stops once each candidate has enough samples
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 100
#: A batch is what is queued before the host waits. It has each candidate at least once.
_BATCH_SECONDS, _BATCH_LAUNCHES = 0.005, 32
#: A candidate is timed no further once even its best time is so many times the leader's usual one.
_FAR_BEHIND, _BEHIND = 3, 1.2
_SAMPLES_TO_BE_BEHIND = 10


def time_candidates(
    bench: Bench, reset: Callable[[], None], launches: Mapping[int, Callable[[], None]]
) -> dict[int, float]:
    """The seconds of each launch, which has run before. `reset` precedes every one, and is not timed."""
    samples: dict[int, list[float]] = {number: [] for number in launches}
    running, repeats, deadline = list(launches), 1, time.perf_counter() + _BUDGET
    while True:
        batch = running * repeats
        for number, seconds in zip(batch, bench.time(reset, [launches[each] for each in batch]), strict=True):
            samples[number].append(seconds)
        usual = {number: _usual(samples[number]) for number in launches}
        count, leader = len(samples[running[0]]), min(usual[number] for number in running)
        limit = leader * (_BEHIND if count >= _SAMPLES_TO_BE_BEHIND else _FAR_BEHIND)
        if count < _FEWEST_SAMPLES:  # One sample condemns only a candidate that is too slow to run again.
            limit = max(limit, _BUDGET)
        running = [number for number in running if min(samples[number]) <= limit]
        is_enough = len(running) == 1 or count >= _MOST_SAMPLES or time.perf_counter() > deadline
        if count >= _FEWEST_SAMPLES and is_enough:
            return usual
        running.reverse()
        turn = max(sum(usual[number] for number in running), 1e-9)
        repeats = max(min(int(_BATCH_SECONDS / turn), _BATCH_LAUNCHES // len(running)), 1)


def _usual(samples: list[float]) -> float:
    """Disturbances only add time. A mean is finer than the timer's ticks, which a median is not."""
    return statistics.fmean(sorted(samples)[: (len(samples) + 1) // 2])
