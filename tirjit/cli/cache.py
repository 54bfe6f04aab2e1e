"""Show or clear the cache of machine code. TIRJIT_CACHE_DIR moves it.

Clearing is safe at any time: what is missing is compiled again.
"""

import argparse
from pathlib import Path

from ..backends.files import NO_FOLDER, remove_abandoned_drafts
from ..backends.native.cache import SIZE_LIMIT, cache_folder, entries
from ..ir.error import TirjitError
from .output import add_json_option, print_json, scaled

__all__ = ["configure", "run"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=("show", "clear"), default="show", help="default: show"
    )
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    folder, clearing = cache_folder().parent, arguments.action == "clear"
    if folder == NO_FOLDER:
        raise TirjitError("there is no cache, since there is no home folder\nSet TIRJIT_CACHE_DIR.")
    found = entries(cache_folder())
    sizes = [entry.size for entry in found]
    if clearing:
        remove_abandoned_drafts(cache_folder())
        for entry in found:
            Path(entry.path).unlink(missing_ok=True)  # Another process may be making room.
    if arguments.json:
        figures = {"entries": len(sizes), "bytes": sum(sizes), "limit_bytes": SIZE_LIMIT}
        print_json({"folder": str(folder), **figures, "cleared": clearing})
        return 0
    amount = f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {scaled(sum(sizes), 'B')}"
    if clearing:
        print(f"Removed {amount}, from {folder}")
    else:
        print(f"{folder}\n{amount}, of at most {scaled(SIZE_LIMIT, 'B')}")
    return 0
