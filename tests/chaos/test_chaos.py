"""The short fault run, and proof that its checker can fail."""

import subprocess
import sys
from dataclasses import replace

import pytest

from chaos import faults, unguarded, workflows
from chaos.checker import is_requested, violations
from chaos.rules import tick_counts
from chaos.run import fault_run
from support.product import lack
from support.servers import INSTALL_LINE, Postgres

SLOTS = 3


@pytest.fixture(autouse=True)
def with_postgres():
    if not Postgres.programs():
        lack(f"PostgreSQL is not installed: {INSTALL_LINE}")


def test_the_guarantees_hold_through_each_kind_of_fault(tmp_path, rabbitmq):
    evidence, counts = fault_run(tmp_path, rabbitmq, seed=1, executions=400, faults=len(faults.KINDS), slots=SLOTS)
    assert violations(evidence) == {}
    assert len(evidence.records) >= 400
    assert counts.struck.keys() == faults.KINDS.keys() and counts.hit.total() >= len(faults.KINDS) - 2

    assert {"started", "skipped"} <= tick_counts(evidence.of_rules).keys()

    requested = [each for each in evidence.records if each["status"] == "succeeded" and is_requested(each)]
    good = next(each for each in requested if each["action"] != workflows.ACTION)
    uuid, others = good["uuid"], [each for each in evidence.records if each is not good]
    doctored = {
        "lost": {"records": others},
        "recorded twice": {"accepted": [each for each in evidence.accepted if each != uuid]},
        "ran unrecorded": {"records": [*others, good | {"started": None}]},
        "unfinished": {"records": [*others, good | {"finished": None}]},
        "stuck": {"records": [*others, good | {"invoked": "2000-01-01T00:00:00Z"}]},
        "succeeded without having run": {"journal": [each for each in evidence.journal if each != ("ended", uuid)]},
        "slots exceeded": {"records": [each | {"worker": "w1"} for each in evidence.records]},
        "process left": {"survivors": [1]},
        "crashed": {"crashes": ["server1"]},
        "no final event": {"events": [each for each in evidence.events if each[0] != uuid]},
        "false event": {"events": [*evidence.events, (uuid, "failed")]},
    }
    for kind, change in doctored.items():
        assert kind in violations(replace(evidence, **change))
    assert_that_the_checker_of_rules_can_fail(evidence)
    assert_that_the_checker_of_workflows_can_fail(evidence)


def assert_that_the_checker_of_workflows_can_fail(evidence):
    chain = next(each for each in evidence.records if each["parameters"].get("name") == "chain")
    step = next(each for each in evidence.records if each["parent"] == chain["id"])
    # Each entry has a record, and what takes its place.
    doctored = {
        "workflow ended wrongly": (chain, [chain | {"status": "abandoned"}]),
        "step lost": (step, []),
        "step recorded twice": (step, [step, step]),
        "step misheard": (step, [step | {"status": "failed"}]),
    }
    for kind, (removed, added) in doctored.items():
        records = [each for each in evidence.records if each is not removed] + added
        assert kind in violations(replace(evidence, records=records))


def assert_that_the_checker_of_rules_can_fail(evidence):
    events = evidence.of_rules.events
    webhook, ending, tick = (
        next(each for each in events if each["type"] == wanted)
        for wanted in ("webhook.hook", "execution.finished", "schedule.due")
    )
    outcome = webhook["outcomes"][-1]
    missed = {"first": tick["payload"]["due"], "last": tick["payload"]["due"], "count": 2}
    # Each entry has an event, and what takes its place.
    doctored = {
        "event lost": (webhook, []),
        "rule not met": (ending, [ending | {"outcomes": []}]),
        "rule met twice": (ending, [ending | {"outcomes": ending["outcomes"] * 2}]),
        "rule failed": (webhook, [webhook | {"outcomes": [outcome | {"outcome": "error", "reason": "Why."}]}]),
        "outcome without an execution": (webhook, [webhook | {"outcomes": [outcome | {"execution": 0}]}]),
        "ending not heard": (ending, []),
        "ending heard twice": (ending, [ending, ending | {"id": 0}]),
        "tick unaccounted for": (tick, []),
        "missed ticks miscounted": (tick, [tick | {"type": "schedule.missed", "payload": missed}]),
    }
    for kind, (removed, added) in doctored.items():
        of_rules = replace(evidence.of_rules, events=[each for each in events if each is not removed] + added)
        assert kind in violations(replace(evidence, of_rules=of_rules))


def test_every_guard_that_can_be_taken_out_is_still_there():
    command = [sys.executable, unguarded.__file__, ",".join(unguarded.GUARDS), "attune", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.long
def test_the_checker_notices_guards_that_are_taken_out(tmp_path, rabbitmq):
    without = ["start", "steps", "limit", "keys", "matches", "ticks"]
    evidence, _ = fault_run(tmp_path, rabbitmq, seed=1, executions=600, faults=0, slots=SLOTS, without=without)
    found = violations(evidence)
    doubles = {"started twice", "event stored twice", "execution without an outcome", "tick accounted for twice"}
    assert doubles | {"step started twice", "limit exceeded"} <= set(found)
