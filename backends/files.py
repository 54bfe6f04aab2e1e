"""Where our files go, and writing one so that it appears whole or not at all.

A file is written as a draft, and then renamed. The writer locks its draft, and the system lifts the
lock when the process dies, so a draft that is not locked was left by a writer that was killed.
"""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

__all__ = ["NO_FOLDER", "remove_abandoned_drafts", "replacing", "replacing_durably", "user_folder"]

NO_FOLDER = Path(os.devnull)
"""Stands for a folder of a user who has no home. Nothing is found or can be made below it."""

_DRAFT_NAMES = ".tirjit-*.partial"


def user_folder(variable: str, default: Callable[[], Path]) -> Path:
    """Give the folder that an environment variable names, or else one in the user's home."""
    try:
        return Path(os.environ.get(variable) or default()).expanduser()
    except RuntimeError:  # No HOME and no passwd entry, as in a container with an arbitrary uid.
        return NO_FOLDER


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Give a new file, which takes the place of `path` if the block ends without an error."""
    while True:
        draft = path.parent / _DRAFT_NAMES.replace("*", secrets.token_hex(8))
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                with suppress(OSError):  # Where there are no locks, no draft is ever removed.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Until it was locked, it looked abandoned.
                    yield file
                    file.flush()
                    draft.replace(path)
                    return
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def replacing_durably(path: Path) -> Iterator[BinaryIO]:
    """Like `replacing`, for a file that must outlast a power cut. It tidies the folder first."""
    remove_abandoned_drafts(path.parent)
    with replacing(path) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(_DRAFT_NAMES):
        with suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
