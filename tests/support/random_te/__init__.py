"""Random programs of `te` and `topi`, for `support.differential`.

| Module | Its job |
|---|---|
| `drafts` | Sizes, inputs, and the source of a program |
| `stages`, `expressions` | What a program is made of |
| `checking` | What a program imports, to build and check itself |
| `reference`, `intervals` | `te` and `topi` over NumPy, with bounds on the rounding errors |
"""

import contextlib
import importlib
import random

from .drafts import Draft, Unfit
from .stages import STAGES

__all__ = ["program", "simpler", "warm_up"]


def _first_operand(draft, ranks):
    if (rank := draft.pick(*ranks)) != "image":
        return draft.input(draft.shape(rank), draft.usual_dtype)
    batch, channels = draft.pick(1, 1, 2, draft.size(3)), draft.pick(1, 3, draft.rng.randint(1, 40))
    height, width = draft.size(draft.pick(12, 80), least=1), draft.size(130, least=1)
    shape = draft.pick((batch, channels, height, width), (batch, height, width, channels))
    return draft.input(shape, draft.usual_dtype)


def _drawn(seed):
    """Give a draft and its results. Each stage reads the one before it, or an earlier one."""
    rng = random.Random(seed)
    draft = Draft(rng)
    length = rng.choices([1, 2, 3, 4, 6], [6, 7, 4, 2, 0.5])[0]
    while len(draft.stages) < length:
        (add,) = rng.choices(list(STAGES), [weight for weight, _ in STAGES.values()])
        if not draft.stages:
            draft.forget()
        with contextlib.suppress(Unfit):
            if names := list(draft.stages):
                operand = draft.tensors[names[-1] if draft.chance(0.85) else rng.choice(names)]
            else:
                operand = _first_operand(draft, STAGES[add][1])
            add(draft, operand)
    results = []
    for name in reversed(draft.stages):
        if name not in draft.ancestors(results) or draft.chance(0.12):
            results.insert(0, name)
    return draft, results


def warm_up():
    for name in ("islpy", "tirjit.ir.script.printer"):
        importlib.import_module(name)


def program(seed):
    draft, results = _drawn(seed)
    return draft.source(list(draft.stages), results, seed)


def simpler(seed):
    """Give each stage alone, each two that follow one another, and each with all that it needs."""
    draft, _ = _drawn(seed)
    names = list(draft.stages)
    parts = [[name] for name in names]
    parts += [list(pair) for pair in zip(names, names[1:], strict=False)]
    parts += [draft.ancestors([name]) for name in names[2:]]
    sources = dict.fromkeys(draft.source(part, part[-1:], seed) for part in parts)
    return [source for source in sources if source != program(seed)]
