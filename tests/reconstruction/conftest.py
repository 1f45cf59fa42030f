"""The training clock counts steps here, so results do not depend on the machine."""

import threading
import types

import pytest

from ssluq.training import rounds


@pytest.fixture(scope="module", autouse=True)
def counting_clock(small_recipes):
    clock = threading.local()

    def monotonic():
        clock.now = getattr(clock, "now", 0) + 1
        return clock.now

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "time", types.SimpleNamespace(monotonic=monotonic))
        yield
