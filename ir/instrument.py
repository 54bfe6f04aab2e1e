"""Instruments: objects that a `PassContext` tells of each pass that runs under it."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from . import services
from .base import structural_equal
from .error import InvalidTypeError, InvalidValueError, PassError, VerificationError
from .module import IRModule
from .transform import PassContext, PassInfo, pass_clock

__all__ = [
    "DumpIR",
    "PassInstrument",
    "PassObserver",
    "PassPrintingInstrument",
    "PassRecord",
    "PassRecorder",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "PrintDiffs",
    "VerifyWellFormed",
    "pass_instrument",
    "script_diff",
]


class PassInstrument:
    """For each event, a context calls its instruments in the order in which they are listed."""

    def enter_pass_ctx(self) -> None:
        """If this raises, those already entered are exited, and the context drops them all."""

    def exit_pass_ctx(self) -> None:
        """If this raises, the later ones are not exited, and the context drops them all."""

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """All are asked, and one refusal skips the pass. None is asked about a required pass."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        """See the module that a pass is about to get."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        """See the module that a pass gave."""

    def run_after_failure(self, error: BaseException, info: PassInfo) -> None:
        """See the error that a pass, or an instrument around it, raised. It then propagates."""


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Make a `PassInstrument` of a class that has some of its methods."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise InvalidTypeError(f"`pass_instrument` decorates a class, not {pi_cls!r}")
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    kept = {name: getattr(pi_cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), kept)


def script_diff(before: Any, after: Any, labels: tuple[str, str] = ("before", "after")) -> str:
    """Give a unified diff of two programs. It is empty if they print alike."""
    from difflib import unified_diff  # `import tirjit` loads this module, and must be quick.

    old, new = repr(before).splitlines(), repr(after).splitlines()
    return "\n".join(unified_diff(old, new, *labels, lineterm=""))


@dataclass(eq=False)
class PassRecord:
    """One run of a pass."""

    info: PassInfo
    before: IRModule = field(repr=False)
    parent: PassRecord | None = field(default=None, repr=False)
    """The pass that ran this one, such as a `Sequential`."""
    after: IRModule | None = field(default=None, repr=False)
    """None until the pass has given its result."""
    seconds: float = 0.0
    """With the passes inside it, and without the time that instruments took."""
    error: BaseException | None = None

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def changed(self) -> bool:
        return self.after is not None and not structural_equal(self.before, self.after)

    def diff(self) -> str:
        labels = f"before {self.name}", f"after {self.name}"
        return script_diff(self.before, self.after, labels) if self.changed else ""


class _Running(threading.local):
    def __init__(self) -> None:
        self.passes: list[tuple[PassRecord, float]] = []


class PassObserver(PassInstrument):
    """The base of instruments that need both sides of a pass. Passes may nest, and may fail."""

    def __init__(self) -> None:
        self._running = _Running()

    def started(self, record: PassRecord) -> None:
        """See a pass that is about to run."""

    def finished(self, record: PassRecord, result: IRModule) -> None:
        """See a pass that has given a result."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        running = self._running.passes
        record = PassRecord(info, mod.clone(), running[-1][0] if running else None)
        running.append((record, pass_clock()))
        self.started(record)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if record := self._ended(info):
            record.after = mod.clone()
            self.finished(record, record.after)

    def run_after_failure(self, error: BaseException, info: PassInfo) -> None:
        if record := self._ended(info):
            record.error = error

    def _ended(self, info: PassInfo) -> PassRecord | None:
        running = self._running.passes
        if not running or running[-1][0].info is not info:
            return None  # The pass began before this instrument was added, or has ended.
        record, start = running.pop()
        record.seconds = pass_clock() - start
        return record


class PassRecorder(PassObserver):
    """Keeps, in `records`, each pass of the last `with` block, in the order in which they began."""

    def __init__(self) -> None:
        super().__init__()
        self.records: list[PassRecord] = []

    def enter_pass_ctx(self) -> None:
        self.records = []

    def started(self, record: PassRecord) -> None:
        self.records.append(record)


class _OnClassOrInstance:
    """A method that, when called on its class, takes the instance in the current context."""

    def __init__(self, method: Callable[[Any], str]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> Callable[[], str]:
        def bound() -> str:
            for candidate in (instance, *PassContext.current().instruments):
                if isinstance(candidate, owner):
                    return self._method(candidate)
            raise InvalidValueError(
                f"the current context has no {owner.__name__}\n"
                "Call this within the `with` block, or on the instrument itself."
            )

        return bound


class PassTimingInstrument(PassRecorder):
    """Times each pass."""

    @_OnClassOrInstance
    def render(self) -> str:
        """Give a line a pass: `name: time [without inner passes] (% of all; % of its parent)`."""
        inside: dict[PassRecord | None, float] = {}
        for record in self.records:
            inside[record.parent] = inside.get(record.parent, 0.0) + record.seconds
        lines = []
        for record in self.records:
            own = max(record.seconds - inside.get(record, 0.0), 0.0)
            total = inside.get(None, 0.0)
            of_all, of_parent = (
                record.seconds / whole if whole else 0.0
                for whole in (total, record.parent.seconds if record.parent else total)
            )
            times = f"{record.seconds * 1e6:.0f}us [{own * 1e6:.0f}us]"
            line = f"{record.name}: {times} ({of_all:.2%}; {of_parent:.2%})\n"
            lines.append("\t" * record.depth + line)
        return "".join(lines)


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes of these names. None names them all."""

    def __init__(
        self,
        print_before_pass_names: Iterable[str] | None = (),
        print_after_pass_names: Iterable[str] | None = (),
        *,
        file: TextIO | None = None,
    ) -> None:
        given = {"Before": print_before_pass_names, "After": print_after_pass_names}
        self._names = {
            when: None if names is None else {names} if isinstance(names, str) else set(names)
            for when, names in given.items()
        }
        self._file = file

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._print("Before", mod, info)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._print("After", mod, info)

    def _print(self, when: str, mod: IRModule, info: PassInfo) -> None:
        if (names := self._names[when]) is None or info.name in names:
            print(f"{when} Running Pass: {info.name}\n{mod!r}", file=self._file)


class PrintBeforeAll(PassPrintingInstrument):
    def __init__(self, *, file: TextIO | None = None) -> None:
        super().__init__(None, (), file=file)


class PrintAfterAll(PassPrintingInstrument):
    def __init__(self, *, file: TextIO | None = None) -> None:
        super().__init__((), None, file=file)


class PrintDiffs(PassObserver):
    """Prints what each pass changed, and nothing for one that changed nothing."""

    def __init__(self, *, file: TextIO | None = None) -> None:
        super().__init__()
        self._file = file

    def finished(self, record: PassRecord, result: IRModule) -> None:
        if diff := record.diff():
            print(diff, file=self._file)


class DumpIR(PassObserver):
    """Writes `000_input.py`, then `001_<pass>.py` and, if it changed anything, `001_<pass>.diff`.

    The numbers go on from those in the folder. With `refresh`, earlier dumps are removed first:
    they are known by their first line, since a file of the user's may have such a name too.
    """

    _DUMP = r"(\d{3,})_.*\.(py|diff)"
    _MARK = "# Dumped by tirjit.\n"

    def __init__(self, dump_dir: str | os.PathLike[str], refresh: bool = False) -> None:
        super().__init__()
        self._folder, self._refresh = Path(dump_dir), refresh
        self._number = 0
        self._last: IRModule | None = None

    def enter_pass_ctx(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._number, self._last = 0, None
        for path in list(self._folder.iterdir()):
            found = re.fullmatch(self._DUMP, path.name)
            if found and self._refresh and self._is_dump(path):
                path.unlink()
            elif found:
                self._number = max(self._number, int(found[1]) + 1)

    def _is_dump(self, path: Path) -> bool:
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            return file.read(len(self._MARK)) == self._MARK
        return False

    def started(self, record: PassRecord) -> None:
        if self._last is None or not structural_equal(self._last, record.before):
            self._write("input", record.before, "")

    def finished(self, record: PassRecord, result: IRModule) -> None:
        self._write(record.name, result, record.diff())

    def _write(self, name: str, module: IRModule, diff: str) -> None:
        stem = f"{self._number:03}_" + re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:100]
        self._number, self._last = self._number + 1, module
        for suffix, text in (("py", module.script()), ("diff", diff)):
            if text:
                (self._folder / f"{stem}.{suffix}").write_text(f"{self._MARK}{text}\n", "utf-8")


class VerifyWellFormed(PassObserver):
    """Runs the verifier after every pass. The pipeline itself does so only after outside ones."""

    def finished(self, record: PassRecord, result: IRModule) -> None:
        # Imported here, since the verifier needs all of Relax and `import tirjit` must be quick.
        from .tir.uniqueness import with_unique_definitions
        from .verifier import verify

        try:
            verify(with_unique_definitions(result))
        except VerificationError as error:
            verify(with_unique_definitions(record.before))  # Then the pass is not to blame.
            raise PassError(f"{record.info.label} returned a malformed program: {error}") from error


def __getattr__(name: str) -> Any:
    """Offer the one instrument that needs the compiler, and so lives in a higher layer."""
    if name != "VerifyResults":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return services.result_verifier.get()
