"""The reference interpreter: what a program means, as written.

It is the oracle foreverything else, so it shares no simplifier, lowering or back-end code.
"""

from .graph import run_graph
from .inputs import random_arguments
from .kernel import run

__all__ = ["random_arguments", "run", "run_graph"]
