"""The driver, with a real store and no sockets."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from exchanges import job_with

from legation_director.database import open_database
from legation_director.experiments import driver as driving
from legation_director.experiments.driver import Driver
from legation_director.experiments.exchange import Answer, Failure
from legation_director.experiments.record import FIRST_WEIGHTS
from legation_director.experiments.stage import SiteStatus
from legation_director.experiments.store import Store
from legation_shared.experiments.blobs import MemoryBlob
from legation_shared.experiments.plan import Plan

JOB = job_with(tensors=[("w", "float64", (1,), True)])
CALLS = job_with(functions={"call": "f"}, datasets={"call": "train"})


@pytest.fixture
def store(tmp_path):
    with closing(open_database(tmp_path, lambda *_: None)) as database, closing(Store(tmp_path, database)) as opened:
        yield opened


def drive(store, job, scenario, ready="ab", **settings):
    """Runs an experiment at the sites a and b, beside `scenario(driver)`. Returns its record as a restart finds it."""

    async def main():
        record = store.draft("0" * 32, job, Plan(["a", "b"], 0, **settings))
        weights = MemoryBlob.of(bytes(job.form.layout.size))
        record.files[FIRST_WEIGHTS] = weights.save(record.folder / FIRST_WEIGHTS)
        await store.add(record, job)
        driver = Driver(record, job, store, SimpleNamespace(is_online=lambda site: True, trouble=lambda site: ""))
        for site in ready:
            driver.set_status(site, SiteStatus("ready"))
        async with asyncio.timeout(20):
            await asyncio.gather(driver.run(), scenario(driver))

    asyncio.run(main())
    return store.load()[0]


async def asked(driver, number):
    while not (driver.stage and driver.stage.is_task and driver.stage.ask.round == number):
        await driver.stages.next()
    return driver.stage


def update(value):
    return Answer([MemoryBlob.of(np.float64(value).tobytes())], 1)


def weight(record):
    return np.frombuffer(b"".join(record.weights(record.progress.round).chunks()))[0]


def test_a_repeated_or_late_answer_counts_for_nothing(store):
    async def scenario(driver):
        first = await asked(driver, 1)
        driver.accept(first, "a", update(2), "1" * 32)
        driver.accept(first, "a", update(100), "2" * 32)
        driver.accept(first, "b", update(4), "")
        second = await asked(driver, 2)
        assert np.frombuffer(second.ask.common[0].data) == 3
        assert driver.task_for(second.ask, "a").state == "1" * 32
        driver.accept(first, "a", update(100), "3" * 32)
        assert driver.site_progress() == {"a": "train", "b": "train"}
        driver.accept(second, "a", update(5), "4" * 32)
        assert driver.site_progress() == {"a": "done", "b": "train"}
        driver.accept(second, "b", update(7), "")

    record = drive(store, JOB, scenario, rounds=2)
    assert (record.outcome, weight(record), record.progress.states["a"]) == ("finished", 6, "4" * 32)


def test_a_failure_keeps_the_round_before_with_its_states(store):
    async def scenario(driver):
        first = await asked(driver, 1)
        driver.accept(first, "a", update(1), "1" * 32)
        driver.accept(first, "b", update(1), "")
        driver.accept(await asked(driver, 2), "a", update(9), "2" * 32)
        driver.refuse("b", Failure("broken"))

    record = drive(store, JOB, scenario, rounds=3)
    assert (record.failure, weight(record), record.progress.states["a"]) == (Failure("broken"), 1, "1" * 32)


def test_getting_ready_ends_at_the_timeout_once_enough_sites_are(store):
    async def scenario(driver):
        driver.accept(await asked(driver, 1), "a", update(8), "")

    record = drive(store, JOB, scenario, ready="a", rounds=1, min_sites=1, round_timeout=0.2)
    assert (record.outcome, weight(record), record.progress.missed) == ("finished", 8, {"train": {"b": 1}})


def test_waiting_for_approval_is_not_timed(store):
    async def scenario(driver):
        driver.set_status("b", SiteStatus("awaiting", "digest"))
        while not driver.stage:
            await driver.stages.next()
        driver.stage.tally.deadline = 0
        driver.notify()
        await asyncio.sleep(0)
        assert driver.status() == "awaiting_approval"
        driver.set_status("b", SiteStatus("ready"))
        stage = await asked(driver, 1)
        for site in "ab":
            driver.accept(stage, site, update(1), "")

    assert drive(store, JOB, scenario, ready="a", rounds=1, round_timeout=10).outcome == "finished"


def test_calls_are_taken_once_and_in_order_until_none_comes(store, monkeypatch):
    async def scenario(driver):
        for number, params in ((2, b"early"), (1, b"first"), (1, b"again")):
            driver.call(number, MemoryBlob.of(params), None)
        stage = await asked(driver, 1)
        assert (bytes(stage.ask.common[0].data), driver.awaits_call) == (b"first", False)
        monkeypatch.setattr(driving, "IDLE_SECONDS", 0)
        driver.accept(stage, "b", Answer([MemoryBlob.of(b"bb")]), "")
        driver.accept(stage, "a", Answer([MemoryBlob.of(b"a")]), "")

    record = drive(store, CALLS, scenario)
    sizes, results = record.results()
    assert (record.outcome, sizes, b"".join(results.chunks())) == ("finished", [1, 2], b"abb")
