"""List the passes in the order in which they run, with the phase and the owner of each.

`tirjit.compile` runs every phase. `tirjit.build` starts at TIR.
"""

import argparse

from ..plugins import PassSpec, ordered_passes, plugin_manager
from .output import add_json_option, print_json, print_table

__all__ = ["configure", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    passes = [
        {
            "phase": spec.phase.name,
            "name": spec.name,
            "plugin": owner.name,
            "distribution": owner.distribution,
            "runs": _when(spec),
        }
        for spec, owner in ordered_passes()
    ]
    if arguments.json:
        failures = plugin_manager().failures.items()
        failed = [{"plugin": owner.name, "error": reason} for owner, reason in failures]
        print_json({"passes": passes, "failed": failed})
    else:
        print_table(list(passes[0]), (list(each.values()) for each in passes))
    return 0


def _when(spec: PassSpec) -> str:
    if not spec.default:
        return "if enabled"
    return "always" if spec.essential else "by default"
