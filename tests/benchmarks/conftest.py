import os

import pytest

FIGURES = []


@pytest.fixture(autouse=True)
def peers_are_unhindered():
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        assert name not in os.environ, f"unset {name}: it holds OpenBLAS back"


@pytest.fixture
def target(request, benchmark):
    """Record a figure beside pytest-benchmark's own timing, and hold it to its target.

    A miss is raised once the test ends, so that it hides no later figure.
    """
    misses = []

    def check(label, figure, *, at_least=None, at_most=None):
        goal = f">= {at_least}" if at_most is None else f"<= {at_most}"
        benchmark.extra_info[label] = figure
        FIGURES.append(f"{request.node.name}: {label} {figure:.2f} (target {goal})")
        if not (figure >= at_least if at_most is None else figure <= at_most):
            misses.append(FIGURES[-1])

    yield check
    assert not misses


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for line in FIGURES:
        terminalreporter.line(line)
