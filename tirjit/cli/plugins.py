"""List the plugins: where each is, what it adds, and why any failed to load.

TIRJIT_PLUGINS=a,b loads only those, and TIRJIT_PLUGINS=-a all but that one.
"""

import argparse
import inspect
import warnings
from importlib.metadata import entry_points
from typing import Any

from .. import __version__
from ..ir.error import PluginError
from ..plugins import Owner, PluginWarning, ordered_passes, plugin_manager
from ..plugins.registry.hooks import HOOK_NAMES, PROJECT
from .output import add_json_option, note, print_json

__all__ = ["configure", "run"]

_MOST_NAMES_SHOWN = 6


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="name all that each adds")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if any failed to load")
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    with warnings.catch_warnings(action="ignore", category=PluginWarning):  # They are listed.
        plugins, conflicts = _survey()
    if arguments.json:
        print_json({"plugins": plugins, "conflicts": conflicts})
    else:
        print("\n\n".join(_described(plugin, arguments.verbose) for plugin in plugins))
    for conflict in conflicts:
        note(conflict)
    failed = any(plugin["status"] == "failed" for plugin in plugins)
    return int(bool(conflicts) or (arguments.strict and failed))


def _survey() -> tuple[list[dict[str, Any]], list[str]]:
    manager = plugin_manager()
    loaded = manager.plugins()
    adds: dict[Owner, dict[str, list[str]]] = {owner: {} for owner in loaded}
    conflicts = []
    for kind, hook in HOOK_NAMES.items():
        try:
            for name, (_, owner) in manager.contributions(kind).items():
                adds[owner].setdefault(hook.removeprefix(f"{PROJECT}_"), []).append(name)
        except PluginError as error:
            conflicts.append(str(error))
    try:
        ordered_passes()
    except PluginError as error:
        conflicts.append(str(error))
    installed = {
        Owner(entry.name, entry.dist.name): entry.dist.version
        for entry in sorted(entry_points(group=PROJECT), key=lambda entry: entry.name)
        if entry.dist
    }

    def describe(owner: Owner) -> dict[str, Any]:
        status = "failed" if owner in manager.failures else "loaded"
        return {
            "name": owner.name,
            "distribution": owner.distribution,
            "version": __version__ if owner.builtin else installed.get(owner),
            "status": status if owner in loaded or status == "failed" else "blocked",
            "file": getattr(inspect.getmodule(loaded.get(owner)), "__file__", None),
            "adds": adds.get(owner, {}),
            "error": manager.failures.get(owner),
        }

    owners = dict.fromkeys([*loaded, *manager.failures, *installed])
    return list(map(describe, owners)), list(dict.fromkeys(conflicts))


def _described(plugin: dict[str, Any], verbose: bool) -> str:
    origin = " ".join(filter(None, (plugin["distribution"], plugin["version"]))) or "not installed"
    status = "blocked by TIRJIT_PLUGINS" if plugin["status"] == "blocked" else plugin["status"]
    lines = [f"{plugin['name']} ({origin}): {status}"]
    lines += [f"from {plugin['file']}"] if plugin["file"] else []
    lines += (plugin["error"] or "").splitlines()
    for kind, names in plugin["adds"].items():
        shown = names if verbose else names[:_MOST_NAMES_SHOWN]
        rest = f", and {len(names) - len(shown)} more" if shown != names else ""
        lines.append(f"{kind.replace('_', ' ')}: {', '.join(shown)}{rest}")
    return "\n  ".join(lines)
