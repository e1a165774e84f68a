"""The scheduler keeps the workers' loads between passes, and a worker refills itself. Neither fills a slot twice."""

import math
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from attune.model.outcome import Report
from attune.server.db import topics
from attune.server.db.pending_wakeups import PendingWakeups
from attune.server.engine.lifecycle import report_store, starts
from attune.server.engine.queue import roster as roster_module
from attune.server.engine.queue.placement import PlacementPass
from attune.server.engine.queue.refill import Refiller
from attune.server.engine.queue.roster import Roster
from attune.server.engine.queue.scheduler import Scheduler
from attune.server.engine.queue.strategies import Strategy
from attune.server.engine.queue.turns import Turns
from attune.server.engine.workers import release
from attune.server.engine.workers import store as worker_store
from attune.server.leadership import store as lease
from attune.server.leadership.service import Leadership
from support import migrated
from support.queues import DONE, counting_reads, reads_of_placing, users_of
from support.store import Store


class Local:
    """The worker in a dispatcher's own process."""

    def __init__(self, instance_id, is_full=True):
        self.instance_id, self.ended, self.started = instance_id, [], []
        self.is_full = lambda: is_full

    def ended_ids(self):
        return self.ended

    def start_local(self, tx):
        self.started += [row.id for row in starts.start_assigned(tx, self.instance_id, self.instance_id)]


def place_with(store, roster):
    """Places work as a scheduler would that hears of no commit."""
    while store.write(lambda tx: PlacementPass(tx, roster, Turns(), Strategy("least_loaded")).run()):
        pass


def loads(store):
    return dict(store.sql("SELECT holder, count(*) FROM execution WHERE holder IS NOT NULL GROUP BY holder"))


def test_a_pass_reads_only_the_workers_that_have_changed_and_the_one_that_it_chooses(store):
    names = [f"w{number}" for number in range(12)]
    for name in names:
        store.register(name, 1)
    store.submit(), store.place(), store.submit()
    assert reads_of_placing(store).rows <= 4

    store.submit_all([{}] * 20), store.place(), store.place()
    assert loads(store) == dict.fromkeys(names, 1)
    store.report("w7", *store.start("w7"), DONE)
    assert reads_of_placing(store).rows <= 4
    assert loads(store) == dict.fromkeys(names, 1)


CHANGES = {
    "another has filled it": lambda store, _: (store.submit_all([{"on": "a"}] * 2), store.place()),
    "it drains": lambda store, worker_id: store.write(worker_store.set_draining, worker_id, True),
    "it has lost a label": lambda store, worker_id: store.write(worker_store.change_labels, worker_id, {"x": None}),
    "it has gone": lambda store, _: store.write(release.retire_worker, "a", "", False),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.long_with("postgres")
def test_a_scheduler_that_has_not_heard_of_a_change_gives_that_worker_nothing(store, change):
    worker_id = store.register("a", 2, labels={"x": "y"})
    store.register("b", 2, labels={"x": "y"})
    deaf = Roster(None, kept_seconds=math.inf)
    store.submit(on="b"), place_with(store, deaf)
    CHANGES[change](store, worker_id)
    before = loads(store)
    store.submit_all([{"labels": {"x": "y"}}] * 3), place_with(store, deaf)
    assert loads(store) == before | {"b": 2}


@pytest.mark.long_with("postgres")
def test_a_lost_wakeup_is_made_up_for_when_all_workers_are_read(store, monkeypatch):
    store.register("w", 1), store.submit_all([{}] * 2)
    deaf = Roster(None, kept_seconds=1000)
    place_with(store, deaf), place_with(store, deaf)
    store.report("w", *store.start("w"), DONE)
    place_with(store, deaf)
    assert loads(store) == {}
    monkeypatch.setattr(roster_module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 1000))
    place_with(store, deaf)
    assert loads(store) == {"w": 1}


@pytest.mark.long_with("postgres")
def test_what_a_failed_commit_has_read_is_not_kept(store):
    def drain_place_and_fail(tx):
        worker_store.set_draining(tx, worker_id, True)
        PlacementPass(tx, store.roster, Turns(), Strategy("least_loaded")).run()
        raise LookupError

    worker_id = store.register("w")
    store.submit()
    with pytest.raises(LookupError):
        store.write(drain_place_and_fail)
    store.place()
    assert loads(store) == {"w": 1}


def test_the_slot_of_a_local_process_that_has_ended_is_free_but_its_limit_is_not(store):
    store.register("w", 1)
    roster = Roster(local := Local("w"), kept_seconds=math.inf)
    store.submit_all([{"action": "demo.each", "parameters": {"x": 1}}] * 2 + [{}] * 2)
    place_with(store, roster), place_with(store, roster)
    local.ended = store.start("w")
    place_with(store, roster), place_with(store, roster)
    assert (local.ended, store.start("w")) == ([1], [3])


@pytest.fixture
def cluster_store(tmp_path, postgres):
    with closing(Store(tmp_path, migrated.postgres_database(postgres))) as store:
        yield store


def schedule(store):
    store.write(lease.take, "scheduler"), store.place()


def finish_and_refill(store, refiller, number):
    """Returns whether the scheduler has to be woken."""

    def change(tx):
        report_store.take_reports(tx, [("a", Report(number, "u", outcome=DONE))])
        refiller.before_commit(tx)
        return tx.wakeups.queue

    return store.write(change)


def test_a_worker_refills_only_under_a_scheduler_and_leaves_it_every_choice(cluster_store):
    store, refiller = cluster_store, Refiller(local := Local("a"))
    store.register("a", 2), store.submit_all([{}] * 4), store.place(), store.start("a")
    assert finish_and_refill(store, refiller, 1) and local.started == []
    store.write(lease.take, "scheduler")
    assert not finish_and_refill(store, refiller, 2) and local.started == [3, 4]

    unseen = store.submit()
    assert finish_and_refill(store, refiller, 3) and store.record(unseen)["status"] == "pending"
    preferring = store.submit(prefer={"x": "y"}, priority=1)
    store.write(lease.take, "scheduler")
    assert finish_and_refill(store, refiller, 4) and store.record(preferring)["status"] == "pending"


def test_a_refill_reads_no_other_worker_and_lets_users_take_turns(cluster_store):
    store, refiller = cluster_store, Refiller(local := Local("a"))
    for name in "abcdefghijkl":
        store.register(name, 1)
    store.submit_all([{}] * 20, "zoe"), schedule(store)
    store.submit_all([{}] * 2, "ann"), schedule(store)
    local.started = store.start("a")
    with counting_reads() as reads:
        woken = [finish_and_refill(store, refiller, local.started[-1]) for _ in range(5)]
    assert (users_of(store, local.started[1:]), any(woken)) == (["zoe", "ann", "zoe", "ann", "zoe"], False)
    assert reads.rows < 5 * 12


def test_a_refill_wakes_a_scheduler_that_takes_the_worker_for_full_only_if_it_leaves_a_slot_free(
    cluster_store, monkeypatch
):
    store, refiller, woken = cluster_store, Refiller(Local("a")), []
    monkeypatch.setattr(roster_module, "time", SimpleNamespace(monotonic=lambda: 0))
    leadership = Leadership(store.database)
    scheduler = Scheduler(store.database, SimpleNamespace(notify=woken.append), leadership, "least_loaded", None)
    store.register("a", 1), store.submit_all([{}] * 2)
    store.write(leadership.acquire), store.write(scheduler.before_commit), store.write(scheduler.before_commit)

    assert not finish_and_refill(store, refiller, *store.start("a"))
    scheduler.on_wakeups_of_others(store.wakeups[-1])
    assert woken == []

    # A submission is placed before the news of the next refill has reached the scheduler.
    assert not finish_and_refill(store, refiller, 2)
    on_its_way = store.wakeups[-1]
    late = store.submit()
    store.write(scheduler.before_commit)
    assert loads(store) == {}
    scheduler.on_wakeups_of_others(on_its_way)
    assert woken == [topics.QUEUE]
    store.write(scheduler.before_commit)
    assert store.start("a") == [late]


def test_a_worker_that_had_room_neither_borrows_the_lease_nor_wakes_the_scheduler(cluster_store, monkeypatch):
    store, borrowers = cluster_store, []
    store.register("a"), store.submit(), schedule(store), store.start("a")
    monkeypatch.setattr(lease, "borrow", borrowers.append)
    assert not finish_and_refill(store, Refiller(Local("a", is_full=False)), 1)
    assert (borrowers, store.wakeups[-1].changed_workers) == ([], ["a"])


def test_a_slot_that_is_freed_during_a_pass_is_filled_by_another(cluster_store, monkeypatch):
    store, woken = cluster_store, []
    leadership = Leadership(store.database)
    scheduler = Scheduler(store.database, SimpleNamespace(notify=woken.append), leadership, "least_loaded", None)
    store.register("a", 2), store.submit(), store.write(leadership.acquire), store.write(scheduler.before_commit)
    store.submit_all([{}] * 2)
    decide = PlacementPass._decide

    def decide_after_an_ending(*arguments):
        # The pass has read a load of one, and is about to fill the worker.
        scheduler.on_wakeups_of_others(PendingWakeups(changed_workers=["a"]))
        return decide(*arguments)

    monkeypatch.setattr(PlacementPass, "_decide", decide_after_an_ending)
    store.write(scheduler.before_commit)
    assert (loads(store), woken) == ({"a": 2}, [topics.QUEUE])


@pytest.mark.parametrize("placement", [{}, {"on": "b"}])
def test_a_refill_that_frees_a_limit_leaves_it_to_the_scheduler(cluster_store, placement):
    store, here = cluster_store, {"on": "a"}
    store.register("a"), store.register("b")
    store.submit_all([{"action": "demo.each", "parameters": {"x": 1}} | fields for fields in (here, placement, here)])
    schedule(store), store.start("a")
    assert finish_and_refill(store, Refiller(Local("a")), 1)
    store.place()
    assert (store.start("a"), store.start("b")) == ([], [2])


def test_a_refill_takes_none_of_several_places_that_a_limit_gets_at_once(cluster_store):
    store = cluster_store
    store.register("a"), store.register("b", labels={"x": "y"})
    store.submit_all([{"action": "demo.limited"} | fields for fields in [{"on": "a"}] * 2 + [{"on": "b"}] * 2 + [{}]])
    schedule(store), store.start("a")
    store.report("a", 1, DONE)
    assert finish_and_refill(store, Refiller(Local("a")), 2)
    store.place()
    assert (store.start("a"), store.start("b")) == ([], [3, 4])
