"""Random caches, moves and inlinings, among other steps, never change what a kernel computes."""

import random
from collections import Counter

import pytest

from support.pipelines import PIPELINES, assert_same_answer, pipeline
from tirjit.error import ScheduleError
from tirjit.tir import Schedule

MOVES = ("compute_at", "reverse_compute_at")
STEPS = (
    *("split", "split", "fuse", "reorder", "parallel", "cache_read", "cache_write"),
    *(*MOVES, *MOVES, *MOVES, "compute_inline", "reverse_compute_inline", "decompose_reduction"),
)


def arguments_for(step, schedule, rng):
    blocks = schedule.get_child_blocks("root")
    block = rng.choice(blocks)
    partners = {MOVES[0]: schedule.get_consumers, MOVES[1]: schedule.get_producers}
    owner = rng.choice(partners[step](block) or blocks) if step in partners else block
    loops = schedule.get_loops(owner)
    if step.endswith("inline") or not loops:
        return [block] if step.endswith("inline") else None
    place = rng.randrange(len(loops))
    if step in MOVES:
        return block, loops[place], rng.random() < 0.2, rng.choice([-1, -2])
    return {
        "split": (loops[place], rng.sample([None, rng.choice([2, 3, 4])], 2)),
        "fuse": loops[place : place + 2],
        "reorder": rng.sample(loops, min(len(loops), 2)),
        "parallel": [loops[place]],
        "cache_read": (block, rng.randrange(2), "local", rng.choice([None, [block]])),
        "cache_write": (block, 0, "local"),
        "decompose_reduction": (block, loops[place]),
    }[step]


def random_schedule(function, seed, accepted, steps=12):
    rng, schedule = random.Random(seed), Schedule(function)
    for step in rng.choices(STEPS, k=steps):
        arguments, before = arguments_for(step, schedule, rng), schedule.mod["main"]
        if arguments is None:
            continue
        try:
            getattr(schedule, step)(*arguments)
            accepted[step] += 1
        except ScheduleError:
            assert schedule.mod["main"] is before
    return schedule


@pytest.mark.parametrize("name", PIPELINES)
def test_random_steps_keep_the_answer(name):
    function, accepted = pipeline(*PIPELINES[name]), Counter()
    for seed in range(6):
        schedule = random_schedule(function, f"{name}{seed}", accepted)
        assert_same_answer(function, schedule)
    assert accepted.total() >= 12
