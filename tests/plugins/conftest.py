import sys
import textwrap
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import tirjit
from tirjit.plugins import plugin_manager
from tirjit.plugins.registry import manager


@pytest.fixture(autouse=True)
def fresh_manager(monkeypatch):
    monkeypatch.setattr(manager, "_instance", None)
    monkeypatch.delenv("TIRJIT_PLUGINS", raising=False)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a module and its distribution's metadata on the path, as pip would."""
    names = []

    def install(name, source, entry_name=None):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{name}_dist-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-dist\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[tirjit]\n{entry_name or name} = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def contribute():
    """Register a plugin whose hook returns these specs, for the rest of the test."""
    with ExitStack() as stack:

        def contribute(*specs, name="acme", hook="tirjit_passes"):
            plugin = SimpleNamespace(**{hook: tirjit.hookimpl(lambda: specs)})
            stack.enter_context(plugin_manager().registered(plugin, name))

        yield contribute
