"""Walks and rewrites over any node. They keep their own stack, so depth costs no recursion."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import is_
from typing import Any, TypeVar, cast

from .error import LimitError
from .node import Node

__all__ = ["deep_recursion", "find", "post_order", "rewrite", "summary", "walk", "with_children"]

NodeType = TypeVar("NodeType", bound=Node)
Summary = TypeVar("Summary")


def walk(root: Node, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Yield each node before its children, skipping the children of those that `enter` denies."""
    stack = [root]
    while stack:
        current = stack.pop()
        yield current
        if (enter is None or enter(current)) and (children := current.child_nodes):
            stack += children[::-1]


def find(root: Node, kind: type[NodeType]) -> Iterator[NodeType]:
    """Yield the nodes of one type, outer ones first."""
    stack, skipped = [root], getattr(kind, "never_inside", ())
    while stack:  # `walk` once more, without the cost of a second generator for each node.
        current = stack.pop()
        if isinstance(current, kind):
            yield current
        if (children := current.child_nodes) and not (skipped and isinstance(current, skipped)):
            stack += children[::-1]


def post_order(root: Node) -> Iterator[Node]:
    """Yield each distinct node once, after its children."""
    seen = {id(root)}
    stack = [(root, iter(root.child_nodes))]
    while stack:
        for child in stack[-1][1]:
            if id(child) not in seen:
                seen.add(id(child))
                stack.append((child, iter(child.child_nodes)))
                break
        else:
            yield stack.pop()[0]


def summary(root: Node, key: str, combine: Callable[[Any, list[Summary]], Summary]) -> Summary:
    """Work out a property of a node from those of its children.

    Nodes remember it under `key`, so a subtree that is shared or seen again costs nothing.
    """
    own, pending = root.__dict__, [root]
    while key not in own:
        current, parts = pending[-1], []
        for child in current.child_nodes:
            if key in (fields := child.__dict__):
                parts.append(fields[key])
            else:
                pending.append(child)
        if pending[-1] is current:
            pending.pop().__dict__[key] = combine(current, parts)
    found: Summary = own[key]
    return found


def rewrite(
    root: NodeType,
    after: Callable[[Any], Node | None] | None = None,
    *,
    before: Callable[[Any], Node | None] | None = None,
    once: bool = False,
) -> NodeType:
    """Rebuild a tree from the leaves up, keeping unchanged subtrees as they are.

    `before` sees a node first, and what it returns replaces the whole subtree. `after` sees a node
    whose children are done. Either returns None to leave the node alone. With `once`, a
    subtree that is shared is rebuilt once and stays shared.
    """
    results: dict[int, Node] = {}
    stack: list[tuple[Node, Iterator[Node], list[Node]]] = []
    remaining: Iterator[Node] = iter((root,))
    done: list[Node] = []
    while True:
        original = current = next(remaining, None)
        if current is None:
            if not stack:
                return cast(NodeType, done[0])
            rebuilt, (original, remaining, done) = done, stack.pop()
            current = with_children(original, rebuilt)
        elif once and id(current) in results:
            done.append(results[id(current)])
            continue
        elif before is not None and (result := before(current)) is not None:
            done.append(result)
            continue
        elif children := current.child_nodes:
            stack.append((current, remaining, done))
            remaining, done = iter(children), []
            continue
        if after is not None and (result := after(current)) is not None:
            current = result
        done.append(current)
        if once:
            results[id(original)] = current


def with_children(parent: NodeType, new: Sequence[Node]) -> NodeType:
    """Give a node with these children, in order. If they are its own, give this very node."""
    assert len(new) == len(parent.child_nodes)
    if all(map(is_, parent.child_nodes, new)):
        return parent
    remaining = iter(new)
    return parent.map_children(lambda _: next(remaining))


# Enough for some thousands of nested nodes, and still within an ordinary thread's C stack.
_DEEP_LIMIT = 20_000
_limit_lock = threading.Lock()
_deep_threads: list[int] = []
"""A thread's id, for each `deep_recursion` block that is open."""
_outer_limit = 0


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raise the recursion limit for the visitors that recurse to track scopes. Also a decorator.

    Python has one limit for all threads, so it goes back when the last open block ends.
    """
    global _outer_limit
    with _limit_lock:
        if (limit := sys.getrecursionlimit()) != _DEEP_LIMIT or not _deep_threads:
            _outer_limit = limit
            sys.setrecursionlimit(max(_DEEP_LIMIT, limit))
        _deep_threads.append(thread := threading.get_ident())
    try:
        yield
    except RecursionError:
        raise LimitError(
            "the program is nested too deeply\nBreak long expressions into several statements."
        ) from None
    finally:
        with _limit_lock:
            _deep_threads.remove(thread)
            _restore_limit()


def _restore_limit() -> None:
    """Put the limit back, unless a block is open or the program has set its own meanwhile."""
    if not _deep_threads and sys.getrecursionlimit() == _DEEP_LIMIT:
        sys.setrecursionlimit(_outer_limit)


def _forget_other_threads() -> None:
    """The child of a fork has only one thread, so the others' blocks would never end."""
    _limit_lock._at_fork_reinit()  # type: ignore[attr-defined]
    if _deep_threads:
        _deep_threads[:] = [each for each in _deep_threads if each == threading.get_ident()]
        _restore_limit()


os.register_at_fork(after_in_child=_forget_other_threads)
