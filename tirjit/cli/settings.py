"""The options that choose which passes run."""

import argparse
from collections.abc import Iterable
from typing import Any

from ..ir.error import MissingNameError, suggestion
from ..ir.transform import PassContext
from ..plugins import InstrumentSpec, ordered_passes, plugin_manager
from .output import listed

__all__ = ["add_pass_options", "full_pass_name", "pass_context"]


def add_pass_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("passes", "`tirjit pipeline` lists their names.")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "PASS"}
    group.add_argument("--enable", **repeated, help="run a pass that is off by default")
    group.add_argument("--disable", **repeated, help="skip a pass")
    group.add_argument(
        "--opt-level", type=int, default=2, metavar="N", help="skip passes above it (default: 2)"
    )
    group.add_argument(
        "--as-written", action="store_true", help="do not schedule kernels automatically"
    )
    group.add_argument("--checked", action="store_true", help="check every access as it runs")
    group.add_argument(
        "--instrument", action="append", default=[], metavar="NAME", help="use this instrument"
    )
    group.add_argument(
        "--verify", dest="instrument", action="append_const", const="verify",
        help="name the first pass that changes the answer (slow)",
    )  # fmt: skip


def pass_context(arguments: argparse.Namespace, instruments: Iterable[Any] = ()) -> PassContext:
    disabled = [*arguments.disable, *(["tir.AutoSchedule"] if arguments.as_written else [])]
    return PassContext(
        arguments.opt_level,
        map(full_pass_name, arguments.enable),
        map(full_pass_name, disabled),
        [*instruments, *map(_instrument, arguments.instrument)],
        {"tir.instrument_bound_checkers": True} if arguments.checked else {},
    )


def _instrument(name: str) -> Any:
    if name not in (known := plugin_manager().contributions(InstrumentSpec)):
        raise MissingNameError(f"there is no instrument `{name}`; plugins give {listed(known)}")
    return known[name].spec.create()


def full_pass_name(name: str) -> str:
    """Find a pass by its name, or by what follows the last dot if only one has that."""
    known = [spec.name for spec, _ in ordered_passes()]
    matches = [name] if name in known else [each for each in known if each.endswith(f".{name}")]
    if len(matches) > 1:
        raise MissingNameError(f"`{name}` may be {' or '.join(matches)}\nGive the whole name.")
    if not matches:
        raise MissingNameError(
            f"there is no pass `{name}`{suggestion(name, known)}\n`tirjit pipeline` lists them."
        )
    return matches[0]
