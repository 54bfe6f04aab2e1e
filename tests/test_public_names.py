"""A public name is kept for ever, so none may come or go by accident."""

from importlib import import_module

from support.public_names import offered, promised


def test_the_public_names_are_those_promised():
    present, kept = offered(), promised()
    assert sorted(kept - present) == [], "programs rely on these"
    assert sorted(present - kept) == [], "if these are meant, run `python -m support.public_names`"
    assert [pair for pair in kept if not hasattr(import_module(pair[0]), pair[1])] == []
