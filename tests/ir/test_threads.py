"""Work that is spread over threads gives what it gives on one."""

import threading

import pytest

from tirjit.ir import threads


@pytest.fixture(autouse=True)
def _several(monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", lambda: 3)


def test_results_keep_their_order_and_no_thread_is_left():
    before = threading.active_count()
    assert threads.in_threads(abs, range(0, -100, -1)) == list(range(100))
    assert threads.in_threads(abs, []) == []
    assert threading.active_count() == before


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.in_threads(lambda number: 1 // (number - 50), range(100))


def test_the_caller_does_all_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.in_threads(abs, [-1, -2, -3]) == [1, 2, 3]
