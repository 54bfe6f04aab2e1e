"""Show or clear the cache of machine code. TIRJIT_CACHE_DIR moves it.

Clearing is safe at any time: what is missing is compiled again.
"""

import argparse
import re
from contextlib import suppress
from fnmatch import translate
from pathlib import Path

from ..backends.files import DRAFT_NAMES
from ..backends.native.cache import SIZE_LIMIT, cache_folder
from .output import add_json_option, print_json, scaled

__all__ = ["configure", "run"]

# The variable may name a folder that holds other things, and those are not ours to delete.
_OUR_NAMES = re.compile(f"[0-9a-f]{{64}}|{translate(DRAFT_NAMES)}")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=("show", "clear"), default="show", help="default: show"
    )
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    folder, clearing = cache_folder().parent, arguments.action == "clear"
    sizes = []
    for path in _entries(folder):
        with suppress(FileNotFoundError):  # Another process may be making room.
            sizes.append(path.stat().st_size)
            if clearing:
                path.unlink()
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


def _entries(folder: Path) -> list[Path]:
    found = folder.glob(f"{cache_folder().name}/*")
    return [path for path in found if _OUR_NAMES.fullmatch(path.name) and path.is_file()]
