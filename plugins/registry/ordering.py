"""The order of the pipeline, which never depends on the order of installation."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from ...ir.error import PluginError
from .manager import Contribution, plugin_manager
from .specs import PassSpec

__all__ = ["ordered_passes"]

Passes = Mapping[str, Contribution[PassSpec]]


def ordered_passes() -> list[Contribution[PassSpec]]:
    """List every pass: by phase, then `after` and `before`, then built-ins first, then name."""
    passes = plugin_manager().contributions(PassSpec)
    predecessors = _predecessors(passes)
    sorter = TopologicalSorter(predecessors)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        owners = "\n".join(f"`{name}` is from {passes[name].owner}." for name in cycle[1:])
        raise PluginError(
            f"the order of these passes is a cycle: {' -> '.join(cycle)}\n{owners}"
        ) from None
    awaited = _awaited_by_builtins(passes, predecessors)

    def rank(name: str) -> tuple[int, bool, bool, str]:
        # This only breaks ties, so that installing a pass does not reorder the standard pipeline.
        # With `before`, an outside pass goes ahead of any built-in of its phase.
        spec, owner = passes[name]
        return spec.phase, not owner.builtin, name not in awaited, name

    order: list[Contribution[PassSpec]] = []
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        ready.remove(name := min(ready, key=rank))
        sorter.done(name)
        order.append(passes[name])
    return order


def _predecessors(passes: Passes) -> dict[str, list[str]]:
    """Give the passes of its own phase that each pass must follow."""
    predecessors: dict[str, list[str]] = {name: [] for name in sorted(passes)}
    for name in predecessors:
        spec, owner = passes[name]
        pairs = [(other, name) for other in spec.after] + [(name, other) for other in spec.before]
        for first, second in pairs:
            if first not in passes or second not in passes:
                continue
            early, late = passes[first].spec.phase, passes[second].spec.phase
            if early > late:
                raise PluginError(
                    f"{owner} wants `{first}` to run before `{second}`, "
                    f"but its phase {early.name} comes after {late.name}\n"
                    f"Change the phase of `{name}`."
                )
            if early == late:
                predecessors[second].append(first)
    return predecessors


def _awaited_by_builtins(passes: Passes, predecessors: Mapping[str, list[str]]) -> set[str]:
    """Find the passes that must precede a built-in. They run ahead of unrelated outside ones."""
    awaited: set[str] = set()
    pending = [name for name, (_, owner) in passes.items() if owner.builtin]
    while pending:
        new = set(predecessors[pending.pop()]) - awaited
        awaited |= new
        pending += new
    return awaited
