"""Finding plugins, and collecting what they contribute."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from itertools import accumulate
from types import FunctionType, MethodType, ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

import pluggy

from ...backends.forks import delaying_forks
from ...ir.error import PluginError
from . import hooks
from .specs import Named
from .validation import check_plugin, checked_answer

__all__ = ["Contribution", "Owner", "PluginManager", "PluginWarning", "plugin_manager"]

Kind = TypeVar("Kind", bound=Named, covariant=True)
_Routine = FunctionType | MethodType

_BUILTINS = {
    "tirjit": "tirjit.plugins.builtin",
    "tirjit.script": "tirjit.plugins.script",
    "tirjit.numpy": "tirjit.plugins.numpy",
    "tirjit.onnx": "tirjit.plugins.onnx",
    "tirjit.tuning": "tirjit.plugins.tuning",
    "tirjit.verification": "tirjit.plugins.verification",
}
"""The entry points of the built-in plugins. A checkout on the path has no metadata to hold them."""


class PluginWarning(UserWarning):
    """A plugin that could not be used. The others still are."""


class Owner(NamedTuple):
    """A plugin: its entry point's name, and the distribution that declares it, if one does."""

    name: str
    distribution: str | None = None
    builtin: bool = False

    def __str__(self) -> str:
        if self.builtin:
            return "tirjit itself"
        source = f" of the distribution `{self.distribution}`" if self.distribution else ""
        return f"the plugin `{self.name}`{source}"


class Contribution(NamedTuple, Generic[Kind]):
    spec: Kind
    owner: Owner


class _Pluggy(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """Pass over a module's classes and constants, which pluggy is slow to inspect."""
        if isinstance(plugin, ModuleType) and not isinstance(vars(plugin).get(name), _Routine):
            return None
        return super().parse_hookimpl_opts(plugin, name)


class PluginManager:
    """The built-in plugins, then the installed ones, which load at the first lookup."""

    def __init__(self) -> None:
        self._pluggy = _Pluggy(hooks.PROJECT)
        self._pluggy.add_hookspecs(hooks)
        # Reentrant, since a plugin may use tirjit while it is being loaded.
        self._lock = threading.RLock()
        self._plugins: dict[Owner, object] = {}
        self._collected: dict[tuple[Owner, type[Named]], list[Any]] = {}
        self._merged: dict[type[Named], Mapping[str, Any]] = {}
        self.failures: dict[Owner, str] = {}
        """Why each plugin that gave a warning could not be used."""
        # An outside plugin's hooks are all called as it loads, so that a faulty one can be dropped
        # whole. A built-in is never dropped, so each of its hooks can wait until it is needed.
        for name, module in _BUILTINS.items():
            self._register(import_module(module), Owner(name, "tirjit", builtin=True))
        selection = os.environ.get("TIRJIT_PLUGINS", "")
        found = sorted(entry_points(group=hooks.PROJECT), key=lambda entry: _owner(entry)[:2])
        self._pending = [entry for entry in found if _is_selected(_owner(entry), selection)]

    def plugins(self) -> Mapping[Owner, object]:
        """Give the plugins that have loaded."""
        with delaying_forks(), self._lock:
            # A module that is still being imported may lack its hooks, so a later call loads it.
            while entry := next((e for e in self._pending if not _is_importing(e.module)), None):
                self._pending = [other for other in self._pending if other is not entry]
                with self._isolated(_owner(entry)):
                    self._load(entry.load(), _owner(entry))
            return dict(self._plugins)

    def contributions(self, kind: type[Kind]) -> Mapping[str, Contribution[Kind]]:
        """Give, by name, all that the plugins return from the hook for one kind of `Spec`."""
        found: dict[str, Contribution[Kind]] = {}
        with delaying_forks(), self._lock:
            owners = self.plugins()
            if kind in self._merged:  # A hot path: each operator call comes here.
                return self._merged[kind]
            for owner in owners:
                for spec in self._specs(owner, kind):
                    if spec.name in found:
                        raise PluginError(
                            f"the {kind.noun} `{spec.name}` is defined twice: "
                            f"by {found[spec.name].owner} and by {owner}\n"
                            "Rename one, or block a plugin with TIRJIT_PLUGINS=-name."
                        )
                    found[spec.name] = Contribution(spec, owner)
            self._merged[kind] = found
        return found

    def by_priority(self, kind: type[Kind]) -> list[Kind]:
        """List specs in the order in which to try them: outside ones by name, then built-ins."""
        found = self.contributions(kind).values()
        outside = sorted((e.spec for e in found if not e.owner.builtin), key=lambda spec: spec.name)
        return [*outside, *(each.spec for each in found if each.owner.builtin)]

    @contextmanager
    def registered(self, plugin: object, name: str) -> Iterator[None]:
        """Use an object or a module as a plugin for a while. If it is faulty, that is an error."""
        owner = Owner(name)
        with self._lock:
            try:
                self._load(plugin, owner)
            except Exception as error:
                raise PluginError(f"{owner} failed to load: {error}") from error
        try:
            yield
        finally:
            with self._lock:
                self._unregister(owner)

    def _load(self, plugin: object, owner: Owner) -> None:
        """Take all that an outside plugin gives, or none of it, since its parts need each other."""
        check_plugin(plugin, self._pluggy)
        self._register(plugin, owner)
        try:
            for kind in hooks.HOOK_NAMES:
                self._specs(owner, kind)
        except BaseException:
            self._unregister(owner)
            raise

    def _register(self, plugin: object, owner: Owner) -> None:
        self._pluggy.register(plugin, f"{owner.distribution}:{owner.name}")
        self._plugins[owner] = plugin
        self._merged.clear()

    def _unregister(self, owner: Owner) -> None:
        self._pluggy.unregister(self._plugins.pop(owner))
        self._merged.clear()
        for kind in hooks.HOOK_NAMES:
            self._collected.pop((owner, kind), None)

    def _specs(self, owner: Owner, kind: type[Kind]) -> list[Kind]:
        if (owner, kind) not in self._collected:
            # Calling one plugin at a time attributes each result or failure to its owner.
            hook = getattr(self._pluggy.hook, hooks.HOOK_NAMES[kind])
            own = [each for each in hook.get_hookimpls() if each.plugin is self._plugins[owner]]
            self._collected[owner, kind] = []  # For a hook that looks up its own kind.
            try:
                specs = [spec for each in own for spec in checked_answer(each.function(), kind)]
            finally:
                del self._collected[owner, kind]
                self._merged.pop(kind, None)
            self._collected[owner, kind] = specs
        return self._collected[owner, kind]

    @contextmanager
    def _isolated(self, owner: Owner) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            reason = self.failures[owner] = f"{type(error).__name__}: {error}"
            warnings.warn(f"{owner} failed to load: {reason}", PluginWarning, stacklevel=1)


def _owner(entry: EntryPoint) -> Owner:
    return Owner(entry.name, entry.dist.name if entry.dist else "")


def _is_selected(owner: Owner, selection: str) -> bool:
    """Read `TIRJIT_PLUGINS`: `a,b` allows only those, and `-a` blocks one."""
    patterns = selection.replace(",", " ").split()
    allowed = [pattern for pattern in patterns if not pattern.startswith("-")] or ["*"]
    blocked = [pattern[1:] for pattern in patterns if pattern.startswith("-")]

    def matches(pattern: str) -> bool:
        return fnmatchcase(owner.name, pattern) or fnmatchcase(owner.distribution or "", pattern)

    return any(map(matches, allowed)) and not any(map(matches, blocked))


def _is_importing(module: str) -> bool:
    """Tell whether a module, or a package that holds it, is still running its top level."""
    names = accumulate(module.split("."), "{}.{}".format)
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in names)
    return any(getattr(spec, "_initializing", False) for spec in specs)


_starting = threading.Lock()
_instance: PluginManager | None = None


def plugin_manager() -> PluginManager:
    """Give the manager of this process, which the first call starts."""
    global _instance
    if _instance is None:
        with delaying_forks(), _starting:
            _instance = _instance or PluginManager()
    return _instance
