"""What an outside plugin must get right to be loaded."""

import inspect
from collections.abc import Iterable
from typing import Any, TypeVar

import pluggy

from ...ir.error import PluginError, suggestion
from .hooks import API_VERSION, HOOK_NAMES
from .specs import Named

__all__ = ["check_plugin", "checked_answer"]

Kind = TypeVar("Kind", bound=Named)


def check_plugin(plugin: object, manager: pluggy.PluginManager) -> None:
    """Check before registering, which pluggy would leave half done if it met a fault."""
    _check_version(getattr(plugin, "tirjit_api_version", 1))
    known = list(HOOK_NAMES.values())
    marked = {
        name: options
        for name in dir(plugin)
        if (options := manager.parse_hookimpl_opts(plugin, name)) is not None
    }
    listed = f"The hooks are {', '.join(known)}."
    if not marked:
        raise PluginError(f"it has no function marked with `@tirjit.hookimpl`\n{listed}")
    for name in known:
        if name not in marked and inspect.isroutine(getattr(plugin, name, None)):
            raise PluginError(f"`{name}` is not marked with `@tirjit.hookimpl`")
    for name, options in marked.items():
        hook = options.get("specname") or name
        if hook not in known and not options.get("optionalhook"):
            raise PluginError(f"unknown hook {hook!r}{suggestion(hook, known)}\n{listed}")
        if hook in known:
            _check_function(name, getattr(plugin, name), options)


def _check_version(needed: object) -> None:
    if type(needed) is not int or needed < 1:
        raise PluginError(f"`tirjit_api_version` is a whole number from 1 up, not {needed!r}")
    if needed > API_VERSION:
        raise PluginError(
            f"it needs version {needed} of the hook API, and this tirjit has {API_VERSION}\n"
            "Upgrade tirjit, or install an older release of the plugin."
        )


def _check_function(name: str, function: Any, options: pluggy.HookimplOpts) -> None:
    if options.get("wrapper") or options.get("hookwrapper"):
        raise PluginError(f"`{name}` is a wrapper, but a plugin cannot alter what others give")
    signature = inspect.signature(function)
    try:
        signature.bind()
    except TypeError:
        raise PluginError(f"a hook takes no arguments, but it has `{name}{signature}`") from None


def checked_answer(answer: Any, kind: type[Kind]) -> list[Kind]:
    if answer is None:
        return []
    is_several = isinstance(answer, Iterable) and not isinstance(answer, str)
    specs = list(answer) if is_several else [answer]
    for spec in specs:
        if not isinstance(spec, kind):
            raise PluginError(
                f"`{HOOK_NAMES[kind]}` must return a list of {kind.__name__}, but gave {spec!r}"
            )
    return specs
