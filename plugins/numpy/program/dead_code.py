"""Dropping the statements whose results nothing reads."""

from collections.abc import Set
from dataclasses import replace
from typing import Any

from ....ir.tir import Buffer
from .statements import (
    MAY_FAIL,
    Body,
    Declare,
    For,
    If,
    Let,
    Statement,
    Store,
    While,
    touched,
    walk,
)

__all__ = ["without_dead_code"]


def without_dead_code(body: Body, parameters: Set[Buffer]) -> Body:
    """The parameters' contents are needed at any time, since a check may end the kernel."""
    kept = _swept(body, set(), parameters)
    return _with_used_declarations(kept, touched(kept))


def _swept(body: Body, live: set[Any], parameters: Set[Buffer]) -> Body:
    """Go backwards, and leave in `live` what is needed before the body."""
    kept: list[Statement] = []
    for statement in reversed(body):
        match statement:
            case Declare(buffer):
                live.discard(buffer)
                live |= statement.reads
                kept.append(statement)
                continue
            case If():
                other = set(live)
                then = _swept(statement.then, live, parameters)
                otherwise = _swept(statement.otherwise, other, parameters)
                live |= other
                statement = replace(statement, then=then, otherwise=otherwise)
                if _is_empty(then) and _is_empty(otherwise):
                    kept += (*then, *otherwise)
                    continue
            case For() | While():
                needed = live | ({statement.flag} if isinstance(statement, While) else set())
                while True:
                    inner = _swept(statement.body, before := set(needed), parameters)
                    if before <= needed:
                        break
                    needed |= before
                statement = replace(statement, body=inner)
                if not _matters(statement, live, parameters):
                    # Code outside may write one of its buffers afresh, and then read it.
                    kept += (e for e in walk(inner) if isinstance(e, Declare))
                    continue
                live |= needed
            case _ if not _matters(statement, live, parameters):
                continue
            case Let(var):
                live.discard(var)
            case Store(buffer) if statement.is_whole:
                live.discard(buffer)
        live |= statement.with_bodies(lambda _: ()).reads if statement.bodies else statement.reads
        live.discard(MAY_FAIL)
        kept.append(statement)
    return kept[::-1]


def _is_empty(body: Body) -> bool:
    return all(isinstance(each, Declare) for each in body)


def _matters(statement: Statement, live: Set[Any], parameters: Set[Buffer]) -> bool:
    writes = statement.writes
    return MAY_FAIL in statement.reads or not (writes.isdisjoint(live) and not writes & parameters)


def _with_used_declarations(body: Body, used: Set[Any]) -> Body:
    return [
        each.with_bodies(lambda inner: _with_used_declarations(inner, used))
        for each in body
        if not isinstance(each, Declare) or each.buffer in used
    ]
