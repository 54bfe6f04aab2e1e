import importlib

import pytest

from tirjit.error import PluginError
from tirjit.plugins import PassSpec, PluginWarning, plugin_manager
from tirjit.plugins.registry.hooks import HOOK_NAMES

BUILTINS = [
    "tirjit",
    *(f"tirjit.{n}" for n in ("script", "numpy", "onnx", "tuning", "verification")),
]
HEADER = "import tirjit\nfrom tirjit.plugins import PassSpec, Phase, plugin_manager\n"


def hook(body, signature="tirjit_passes()"):
    return f"{HEADER}@tirjit.hookimpl\ndef {signature}:\n    {body}\n"


def offering(name):
    return hook(f"return [PassSpec({name!r}, tirjit.transform.Sequential, phase=Phase.TIR)]")


def outside_passes():
    found = plugin_manager().contributions(PassSpec)
    return {name: owner.distribution for name, (_, owner) in found.items() if not owner.builtin}


def test_installed_plugins_load_after_the_built_in_ones(install):
    install("zebra", offering("Z"))
    install("acme", offering("A"))
    names = [owner.name for owner in plugin_manager().plugins()]
    assert names == [*BUILTINS, "acme", "zebra"]
    assert outside_passes() == {"A": "acme-dist", "Z": "zebra-dist"}


BROKEN = {
    "no_such_module": "import no_such_module",
    "SyntaxError": "def",
    "SystemExit": "raise SystemExit(1)",
    "no function marked": "def tirjit_passes(): pass",
    "unknown hook 'tirjit_pases'": hook("pass", "tirjit_pases()"),
    "surplus": hook("pass", "tirjit_passes(surplus)"),
    "ZeroDivisionError": hook("1 / 0"),
    "list of PassSpec": hook("return [len]"),
    "Did you mean `tirjit_operators`": hook("pass", "tirjit_operator()"),
    "`tirjit_backends` is not marked": offering("B") + "def tirjit_backends(): pass",
    "needs version 2 .* has 1": hook("pass", "tirjit_novelties()") + "tirjit_api_version = 2",
    "whole number": offering("B") + "tirjit_api_version = '1.0'",
    "wrapper": hook("yield").replace("hookimpl", "hookimpl(wrapper=True)"),
    **{
        f"list of {kind.__name__}, but gave 'text'": hook("return 'text'", f"{name}()")
        for kind, name in HOOK_NAMES.items()
    },
    "function of a stage": offering("B")
    + hook("return [tirjit.plugins.RuleSpec('r', lambda: 1)]", "tirjit_schedule_rules()"),
    "a module and a target": hook(
        "return [tirjit.plugins.BackendSpec('b', lambda mod: 1)]", "tirjit_backends()"
    ),
    "Phase.GRAPH": hook("return [PassSpec('B', len, phase='early')]"),
}


@pytest.mark.parametrize("reason", BROKEN)
def test_a_broken_plugin_warns_once_and_the_rest_load(install, reason):
    install("broken", BROKEN[reason])
    install("sound", offering("S"))
    with pytest.warns(PluginWarning, match=f"(?s)`broken-dist`.*{reason}") as caught:
        assert outside_passes() == outside_passes() == {"S": "sound-dist"}
    assert len(caught) == 1
    assert [owner.name for owner in plugin_manager().failures] == ["broken"]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [("", "AB"), ("acme", "A"), ("-acme", "B"), ("acme, best-dist", "AB"), ("-*", ""), ("x", "")],
)
def test_the_environment_selects_plugins(install, monkeypatch, selection, expected):
    install("acme", offering("A"))
    install("best", offering("B"))
    monkeypatch.setenv("TIRJIT_PLUGINS", selection)
    assert "".join(outside_passes()) == expected
    assert [owner.name for owner in plugin_manager().plugins() if owner.builtin] == BUILTINS


def test_a_hook_may_use_what_its_own_plugin_gives(install):
    body = "plugin_manager().contributions(PassSpec); return [PassSpec('A', list, Phase.TIR)]"
    install("acme", hook(body) + "tirjit_api_version = 1")
    assert outside_passes() == {"A": "acme-dist"}


def test_a_faulty_plugin_that_is_registered_by_hand_is_an_error(contribute):
    with pytest.raises(PluginError, match="`acme`.*list of PassSpec"):
        contribute(42)
    assert outside_passes() == {}


def test_a_duplicate_name_names_both_owners(install):
    install("acme", offering("Same"))
    install("best", offering("Same"))
    with pytest.raises(PluginError, match="`Same`.*`acme-dist`.*`best-dist`"):
        outside_passes()


def test_two_distributions_may_name_their_entry_points_alike(install):
    install("acme", offering("A"), entry_name="passes")
    install("best", offering("B"), entry_name="passes")
    assert outside_passes().keys() == {"A", "B"}


@pytest.mark.parametrize("imported_by_user", [True, False])
def test_a_plugin_may_use_tirjit_while_it_is_imported(install, imported_by_user):
    install("eager", f"{HEADER}early = plugin_manager().contributions(PassSpec)\n{offering('E')}")
    install("other", offering("O"))
    if imported_by_user:
        importlib.import_module("eager")
    assert outside_passes().keys() == {"E", "O"}
    assert importlib.import_module("eager").early.keys() & {"E", "O"} == {"O"}


def test_a_plugin_can_be_registered_for_a_while(install, monkeypatch):
    install("acme", offering("A"))
    monkeypatch.setenv("TIRJIT_PLUGINS", "-acme")
    with plugin_manager().registered(importlib.import_module("acme"), "trial"):
        assert outside_passes() == {"A": None}
    assert outside_passes() == {}
