"""The analysis never claims too much, and on constant sizes it is exact."""

import random
from collections import defaultdict
from itertools import combinations

import pytest

from support.enumeration import RandomNest
from tirjit import tir
from tirjit.ir.traversal import find
from tirjit.schedule import analysis

NESTS = 80


def nests(symbolic):
    for seed in range(NESTS):
        yield seed, RandomNest(random.Random(seed), symbolic)


def dependences(run):
    """Yield the pairs of events on one cell, the earlier first, of which one is a write."""
    by_cell = defaultdict(list)
    for event in run:
        by_cell[event.cell].append(event)
    for touches in by_cell.values():
        yield from ((a, b) for a, b in combinations(touches, 2) if a.is_write or b.is_write)


def at(event, loops):
    return [event.loops[var] for var in loops]


def loops_with_outer(nest):
    for loop in find(nest.body, tir.For):
        enclosing = analysis.enclosing_of(nest.body, loop)
        yield loop, enclosing, [each.loop_var for each in enclosing if isinstance(each, tir.For)]


def carried_by(run, loop, outer):
    inside = [event for event in run if loop.loop_var in event.loops]
    for first, second in dependences(inside):
        if at(first, outer) == at(second, outer):
            yield first, second


def check(proven, true, symbolic, seed):
    assert true or not proven, f"seed {seed}: a false claim"
    assert symbolic or proven or not true, f"seed {seed}: not proven"


@pytest.mark.parametrize("symbolic", [False, True])
def test_parallel_iterations(symbolic):
    for seed, nest in nests(symbolic):
        runs = nest.runs()
        for loop, enclosing, outer in loops_with_outer(nest):
            var = loop.loop_var
            pairs = (pair for run in runs for pair in carried_by(run, loop, outer))
            safe = all(first.loops[var] == second.loops[var] for first, second in pairs)
            check(analysis.iteration_conflict(loop, enclosing) is None, safe, symbolic, seed)


@pytest.mark.parametrize("symbolic", [False, True])
def test_lanes_in_lockstep(symbolic):
    def time_in_lockstep(event, loop):
        """Give a key that sorts events as lockstep runs them: by place, then by inner loops."""
        store = next(
            s for s in find(loop, tir.BufferStore) if event.node is s or event.node is s.value
        )
        path = [*analysis.enclosing_of(loop.body, store), store]
        key = []
        for outer, inner in zip(path, path[1:], strict=False):
            if isinstance(outer, tir.For):
                key.append(event.loops[outer.loop_var])
            elif isinstance(outer, tir.SeqStmt):
                key.append(outer.seq.index(inner))
        return [*key, event.is_write]

    for seed, nest in nests(symbolic):
        runs = nest.runs()
        for loop, enclosing, outer in loops_with_outer(nest):
            var = loop.loop_var
            safe = all(
                first.loops[var] == second.loops[var]
                or time_in_lockstep(first, loop) < time_in_lockstep(second, loop)
                for run in runs
                for first, second in carried_by(run, loop, outer)
            )
            conflict = analysis.iteration_conflict(loop, enclosing, lockstep=True)
            check(conflict is None, safe, symbolic, seed)


@pytest.mark.parametrize("symbolic", [False, True])
def test_reordering(symbolic):
    for seed, nest in nests(symbolic):
        runs = nest.runs()
        for loop, enclosing, outer in loops_with_outer(nest):
            old = [loop]
            while isinstance(old[-1].body, tir.For):
                old.append(old[-1].body)
            new = random.Random(seed).sample(old, len(old))
            order = [each.loop_var for each in new]
            pairs = (pair for run in runs for pair in carried_by(run, loop, outer))
            safe = all(at(first, order) <= at(second, order) for first, second in pairs)
            check(analysis.reordering_conflict(old, new, enclosing) is None, safe, symbolic, seed)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("symbolic", [False, True])
def test_coverage(symbolic, ordered):
    def covered(run, read, same):
        def key(event):
            return event.cell, *(event.loops.get(var) for var in same)

        written = set() if ordered else {key(event) for event in run if event.is_write}
        for event in run:
            if event.is_write:
                written.add(key(event))
            elif event.node is read.node and key(event) not in written:
                return False
        return True

    for seed, nest in nests(symbolic):
        runs, accesses = nest.runs(), analysis.collect_accesses(nest.body)
        for read in (access for access in accesses if not access.is_write):
            for depth in range(len(read.loops) + 1):
                same = read.loops[:depth]
                writes = [a for a in accesses if a.is_write and set(same) <= set(a.loops)]
                proven = analysis.is_covered(read, writes, same, ordered=ordered)
                check(proven, all(covered(run, read, same) for run in runs), symbolic, seed)


@pytest.mark.parametrize("symbolic", [False, True])
def test_distinct_instances(symbolic):
    for seed, nest in nests(symbolic):
        runs = nest.runs()
        for access in analysis.collect_accesses(nest.body):
            cells = [[event.cell for event in run if event.node is access.node] for run in runs]
            distinct = all(len(set(each)) == len(each) for each in cells)
            check(analysis.are_instances_distinct(access), distinct, symbolic, seed)


def test_an_example_is_a_real_conflict():
    shown = 0
    for _, nest in nests(symbolic=False):
        (run,) = nest.runs()
        if conflict := analysis.iteration_conflict(nest.body, ()):
            one, other = (
                next(e for e in run if e.node is access.node and at(e, loops) == [*loops.values()])
                for access, loops in zip(
                    (conflict.first, conflict.second), conflict.example, strict=True
                )
            )
            assert one.cell == other.cell
            shown += 1
    assert shown > NESTS // 4
