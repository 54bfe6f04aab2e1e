"""A quick slice of the fuzzers in `support/damage.py`."""

import pytest

from support.damage import fuzz


@pytest.mark.parametrize(
    ("reader", "count"), [("scripts", 50), ("traces", 40), ("records", 5), ("libraries", 60)]
)
def test_only_our_own_errors_come_out(reader, count):
    outcomes, faults = fuzz(reader, range(count))
    assert not faults, "\n".join(faults)
    # If all were refused, or none, the damage would be testing little.
    assert outcomes["read"] and (outcomes["refused"] or reader == "records")
