"""Whatever consumes endings or events asks the database no more often for many of them than for a few."""

from collections import Counter
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from attune.crypto.sealing import DataKey
from attune.model.execution import STDERR, STDOUT
from attune.model.outcome import Report
from attune.model.rules.stackstorm import ACTION_TRIGGER
from attune.server.automation.events import pending
from attune.server.automation.matching import matcher
from attune.server.db.prepared import PreparedStatement
from attune.server.db.writer import Writer
from attune.server.engine.lifecycle import report_store
from support import scripted_workflows, stackstorm_rules
from support.automation import FAILURE, SUCCESS, verdicts
from support.scripted_workflows import Flow

MANY = 30
PYTHON_ACTION = {
    "actions/script.yaml": "{name: script, runner_type: python-script, entry_point: script.py}",
    "actions/script.py": "from st2common.runners.base_action import Action\nclass A(Action):\n  def run(self): pass",
}


@contextmanager
def asked():
    """Counts each statement whose answer is waited for, and each write. A write is counted as `commit`."""
    counts = Counter()
    rows, submit = PreparedStatement.rows, Writer.submit

    def note(_connection, _cursor, statement, *_):
        counts[statement] += 1

    def counted_rows(statement, tx, **values):
        counts[statement._compiled_for(tx).sql] += 1
        return rows(statement, tx, **values)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PreparedStatement, "rows", counted_rows)
        patch.setattr(Writer, "submit", lambda *arguments: counts.update(["commit"]) or submit(*arguments))
        event.listen(Engine, "before_cursor_execute", note)
        try:
            yield counts
        finally:
            event.remove(Engine, "before_cursor_execute", note)


def repeated(counts, automation):
    """Gives what was asked for every third item or more often. On SQLite, an insert is no round trip."""
    assert counts
    is_local = automation.store.database.backend.is_local
    return {text: count for text, count in counts.items() if count >= MANY // 3 and not (is_local and "INSERT" in text)}


def finish(automation, requests, outcome=SUCCESS, logs=lambda number: {}):
    """Runs executions with encrypted logs, and gives their IDs. No consumer has seen their endings yet."""
    store = automation.store
    store.submit_all(requests)
    store.register("encrypting", slots=1000)
    store.place()
    numbers, reports = sorted(store.start("encrypting")), []
    for number in numbers:
        key = DataKey(store.record(number)["uuid"], bytes([number]) * 32)
        stored_key = store.write(
            lambda tx, key=key: store.services.key_manager.keyring_for_writing(tx).encrypt(key.key)
        )
        store.change(f"INSERT INTO execution_secret (execution_id, data_key) VALUES ({number}, '{stored_key}')")
        segments = [key.seal_segment(name, 0, text.encode(), last=True) for name, text in logs(number).items()]
        reports.append(("encrypting", Report(number, key.uuid, segments, outcome=outcome)))
    store.write(report_store.take_reports, reports)
    return numbers


def follow_up(automation):
    automation.store.write(automation.services.endings.follow_up)


def test_endings_become_events_and_notices_and_those_become_messages(automation):
    failing = "{runner_type: shell, code: 'false', notify: {to: [default], when: [failure]}}"
    automation.install({"pack.yaml": "ref: noisy", "actions/a.yaml": failing, "actions/b.yaml": failing})
    automation.call(automation.services.notifiers.set, "default", "json://127.0.0.1:9/")
    automation.apply("after", "{event: execution.finished, action: demo.plain}")
    numbers = finish(automation, [{"action": "noisy.a"}, {"action": "noisy.b"}] * (MANY // 2), FAILURE)
    with asked() as counts:
        follow_up(automation)
        automation.store.run(automation.services.messenger.send_due(lambda *_: "http://attune"))
    assert not repeated(counts, automation)
    assert automation.store.sql("SELECT execution_id FROM event ORDER BY id") == [(number,) for number in numbers]
    assert automation.store.sql("SELECT count(*) FROM notice WHERE is_held") == [(MANY - 2,)]


@pytest.mark.parametrize(
    ("options", "later_verdict"),
    [("", "started"), ("overlap: skip", "skipped"), ("throttle: {once_per: 1h}", "throttled")],
)
@pytest.mark.parametrize("event_type", ["execution.finished", "build.done"])
def test_a_rule_meets_events(automation, monkeypatch, event_type, options, later_verdict):
    monkeypatch.setattr(matcher, "_BATCH_SECONDS", 600)
    automation.apply("after", f"{{event: {event_type}, action: demo.plain, {options}}}")
    if event_type == "execution.finished":
        finish(automation, [{}] * MANY)
        follow_up(automation)
    else:
        for number in range(MANY):
            automation.store_event(event_type, {"n": number})
    (rule_id,) = automation.store.read(pending.rule_ids)
    with asked() as counts:
        automation.store.run(automation.services.matcher.match_pending(rule_id))
    assert not repeated(counts, automation)
    assert list(map(verdicts, automation.events())) == [["started"]] + [[later_verdict]] * (MANY - 1)


def test_endings_become_stackstorms_triggers(automation):
    def logs(number):
        return {STDOUT: f"out {number}" * (20_000 if number == 2 else 1), STDERR: f"err {number}"}

    automation.install(stackstorm_rules.PACK | PYTHON_ACTION)
    automation.apply("after", stackstorm_rules.rule(ACTION_TRIGGER))
    large = {"action": "st.take", "parameters": {"text": "x" * 20_000}}
    _, *scripts = finish(automation, [large] + [{"action": "st.script"}] * MANY, logs=logs)
    follow_up(automation)
    with asked() as counts:
        automation.store.run(automation.services.stackstorm_endings.tick())
    assert not repeated(counts, automation)
    first, *payloads = [automation.event(each["id"])["payload"] for each in automation.events()]
    assert first["parameters"]["text"] == large["parameters"]["text"]
    shown = [{STDOUT: each["result"]["stdout"], STDERR: each["result"]["stderr"]} for each in payloads]
    assert shown == list(map(logs, scripts))


def test_a_damaged_record_fails_only_its_own_events(automation, caplog):
    automation.install(stackstorm_rules.PACK)
    automation.apply("ours", "{event: execution.finished, action: demo.plain}")
    automation.apply("theirs", stackstorm_rules.rule(ACTION_TRIGGER))
    first, damaged, *others = finish(automation, [{}] * 5, FAILURE)
    automation.store.change(f"UPDATE execution SET error = 'no JSON' WHERE id = {damaged}")
    automation.settle()
    outcomes = "SELECT event.execution_id, verdict FROM event JOIN event_outcome ON event_id = event.id WHERE type ="
    started = dict.fromkeys((first, *others), "started")
    assert dict(automation.store.sql(f"{outcomes} 'execution.finished'")) == started | {damaged: "error"}
    assert dict(automation.store.sql(f"{outcomes} '{ACTION_TRIGGER}'")) == started
    assert f"Execution {damaged} makes no trigger" in caplog.text


@pytest.mark.parametrize("waits_first", [True, False], ids=["offered", "searched"])
@pytest.mark.parametrize("event_type", ["execution.finished", "build.done"])
def test_a_wait_passes_the_events_that_do_not_fit(automation, event_type, waits_first):
    scripted_workflows.prepare(automation)
    flow = Flow(automation, "endings" if event_type == "execution.finished" else "hears").start()
    flow.add_wait(event_type, {"context.n": MANY - 1})
    if waits_first:
        assert flow.wait() == "suspends"
    # The last two are too large to be read with the others.
    items = [{"context": {"n": number, "note": "x" * 20_000 * (number >= MANY - 2)}} for number in range(MANY)]
    if event_type == "execution.finished":
        automation.store.submit_all(items)
        automation.store.place()
        for number in sorted(automation.store.start("flows")):
            automation.store.report("flows", number, SUCCESS)
        follow_up(automation)
    else:
        for item in items:
            automation.store_event(event_type, item)
    waits = automation.services.event_waits
    with asked() as counts:
        automation.store.run(waits.offer_pending() if waits_first else waits.search(flow.id))
    assert not repeated(counts, automation)
    assert flow.wait()["context"] == items[-1]["context"]


def test_events_for_many_waits_share_a_commit_and_each_wait_gets_the_oldest(automation):
    scripted_workflows.prepare(automation)
    flows = [Flow(automation).start().suspend_for(where={"n": number}) for number in range(5)]
    for number in range(MANY):
        automation.store_event("build.done", {"n": number % 5, "order": number})
    with asked() as counts:
        automation.store.run(automation.services.event_waits.offer_pending())
    assert counts["commit"] == 1
    assert [flow.start().wait()["order"] for flow in flows] == list(range(5))
    assert flows[0].wait_for(where={"n": 0})["order"] == 5


def record_taken_after(automation, damage, waits_first):
    """Gives the ID of the first of two endings, whose record has the damage, and the record that a wait then takes."""
    scripted_workflows.prepare(automation)
    store, waits = automation.store, automation.services.event_waits
    flow = Flow(automation, "endings").start()
    flow.add_wait("execution.finished", {"action": "demo.plain"})
    if waits_first:
        assert flow.wait() == "suspends"
    store.submit_all([{}] * 2)
    store.place()
    numbers = sorted(store.start("flows"))
    for number in numbers:
        store.report("flows", number, SUCCESS)
    follow_up(automation)
    store.change(f"UPDATE execution SET {damage} WHERE id = {numbers[0]}")
    store.run(waits.offer_pending() if waits_first else waits.search(flow.id))
    return numbers[0], flow.wait()


@pytest.mark.parametrize(("column", "waits_first"), [("error", True), ("error", False), ("parameters", True)])
def test_a_wait_passes_a_record_that_is_not_json(automation, caplog, column, waits_first):
    damaged, record = record_taken_after(automation, f"{column} = 'no JSON'", waits_first)
    assert record["id"] == damaged + 1
    assert "answers no wait" in caplog.text


@pytest.mark.parametrize("waits_first", [True, False], ids=["offered", "searched"])
def test_a_wait_takes_an_ending_whose_result_cannot_be_decrypted(automation, waits_first):
    damaged, record = record_taken_after(automation, "result = '!AAAA', result_size = 5", waits_first)
    assert (record["id"], record["omitted"]) == (damaged, ["result"])
