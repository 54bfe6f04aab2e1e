import itertools

import pytest

from tirjit.error import PluginError
from tirjit.plugins import PassSpec, Phase, ordered_passes
from tirjit.transform import Sequential


def spec(name, phase=Phase.TIR, **constraints):
    return PassSpec(name, Sequential, phase, **constraints)


def names(builtin=None):
    return [spec.name for spec, owner in ordered_passes() if builtin in (None, owner.builtin)]


def names_in(phase):
    return [spec.name for spec, _ in ordered_passes() if spec.phase is phase]


SPECS = [spec("a", after=["c", "not installed"]), spec("b"), spec("c"), spec("d", Phase.GRAPH)]


@pytest.mark.parametrize("specs", list(itertools.permutations(SPECS))[::5])
def test_order_is_by_phase_then_constraints_then_name(contribute, specs):
    for number, each in enumerate(specs):
        contribute(each, name=f"plugin{number}")
    assert names(builtin=False) == ["d", "b", "c", "a"]


def test_built_ins_go_first_unless_a_pass_asks_to_precede_one(contribute):
    first, second, *rest = names_in(Phase.LOWER)
    contribute(spec("a", Phase.LOWER), spec("z", Phase.LOWER, before=second))
    assert names_in(Phase.LOWER) == [first, "z", second, *rest, "a"]


def test_a_cycle_names_its_passes(contribute):
    contribute(spec("a", after=["b"], before=["c"]), spec("b", after=["c"]), spec("c"), spec("d"))
    with pytest.raises(PluginError, match=r"(?s)a -> c -> b -> a\n.*`acme`"):
        ordered_passes()


def test_a_constraint_cannot_contradict_the_phases(contribute):
    contribute(spec("early", after=["late"]), spec("late", Phase.LOOPS))
    with pytest.raises(PluginError, match="`late` to run before `early`.*LOOPS.*TIR"):
        ordered_passes()
