"""The plugin that finds the pass that changes a program's answer, by running it around each."""

from ..registry.hooks import hookimpl
from ..registry.specs import InstrumentSpec


def _verify_results() -> object:
    from .instrument import VerifyResults

    return VerifyResults()


@hookimpl
def tirjit_instruments() -> list[InstrumentSpec]:
    return [InstrumentSpec("verify", _verify_results)]
