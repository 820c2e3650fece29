import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from conceptlens.storage import turns


@pytest.mark.parametrize(("gives_way", "order"), [(True, ["short", "long"]), (False, ["long", "short"])])
def test_only_a_long_job_lets_a_waiting_one_go_first(gives_way, order):
    started, ended = Event(), []

    @turns.turn(gives_way)
    def long():
        started.set()
        while not turns._door.locked():
            time.sleep(0.001)
        turns.give_way()
        ended.append("long")

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(long)
        started.wait()
        with turns.turn():
            ended.append("short")
        job.result()
    assert ended == order
