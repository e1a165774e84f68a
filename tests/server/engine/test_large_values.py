"""Large parameters, results and payloads behave as small ones do, and no service parses them."""

import asyncio
import json
import os
import signal
import threading

import pytest

from attune.common import large_values, time_limit
from attune.common.errors import CorruptDataError, RefusedError
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.model.limits import Limits
from attune.model.outcome import Outcome
from attune.model.workers.parameter_text import ParameterText
from attune.model.workers.workflow_protocol import TRUE_RESULT
from attune.packs import archive
from attune.runtimes import result_text
from attune.server.automation.matching.trials import TrialInput
from attune.server.automation.sensors import trigger_types
from attune.server.http.bodies import read_json
from attune.worker.output.results import apply_masking
from support import packs, scripted_workflows, stackstorm_rules, stackstorm_workflows, workflows
from support.automation import verdicts
from support.packs import as_files

COUNT = large_values.MOST_VALUES_IN_PLACE + 1
NUMBERS = list(range(COUNT))
DECLARED = """
parameters:
  numbers: {type: array, items: {type: integer}}
  password: {type: string, secret: true}
  greeting: {type: string, default: héllo}
"""
ECHO = {
    "a.yaml": f"entry_point: a.py\n{DECLARED}",
    "a.py": "def run(numbers, password, greeting):\n    return [*numbers, password, password[::-1], greeting]",
}


@pytest.fixture
def lengths_parsed(monkeypatch):
    """The length of each JSON text that this process parses."""
    lengths = [0]

    def noting(parse):
        return lambda text, **options: lengths.append(len(text)) or parse(text, **options)

    for module, name in (jsontext, "load"), (jsontext, "decode"), (json, "loads"):
        monkeypatch.setattr(module, name, noting(getattr(module, name)))
    return lengths


def test_large_parameters_get_their_defaults_and_secrets_and_a_large_result_is_masked(server):
    request = server.request_for(ECHO, {"numbers": NUMBERS, "password": "open sesame"}, idempotency_key="large")
    record = server.wait(server.call("POST", "/executions", request))
    assert record["parameters"] == {"numbers": NUMBERS, "password": "********", "greeting": "héllo"}
    assert record["result"] == [*NUMBERS, "********", "emases nepo", "héllo"]
    assert server.call("POST", f"/executions/{record['id']}/rerun", wait=190)["result"] == record["result"]

    assert server.call("POST", "/executions", request)["id"] == record["id"]
    request["parameters"]["password"] = "another one"
    assert "differs in its parameters" in server.refused(409, "POST", "/executions", request)


def test_a_shell_gets_large_parameters_in_every_way_and_prints_a_large_result(server):
    code = 'echo "$PARAM_GREETING" >&2; action-get greeting >&2; grep -c 9999 >&2; action-get numbers'
    record = server.run(
        {"a.yaml": f"runner_type: shell\nparameter_delivery: stdin\ncode: '{code}'\n{DECLARED}"}, {"numbers": NUMBERS}
    )
    assert record["result"] == NUMBERS
    assert server.file(record, "stderr.log").decode() == "héllo\nhéllo\n1\n"


@pytest.mark.parametrize(
    ("parameters", "status", "reason"),
    [
        ({"numbers": [*NUMBERS, "x"]}, 422, f"numbers[{COUNT}]"),
        ({"numbers": NUMBERS, "greeting": "\ud800"}, 422, "parameters.greeting is not valid Unicode"),
        ({"numbers": [*NUMBERS, json.loads("[" * 70 + "]" * 70)]}, 413, "limits.depth"),
        ({"greeting": "x" * (5 << 20)}, 413, "limits.parameters_size"),
        (NUMBERS, 422, "parameters must be an object"),
    ],
    ids=["type", "surrogate", "depth", "size", "no object"],
)
def test_large_parameters_are_refused_with_the_cause_and_the_item(server, parameters, status, reason):
    items = [{"action": "core.noop"}, server.request_for(ECHO, parameters)]
    assert reason in server.refused(status, "POST", "/executions/batch", {"items": items})


def test_only_parameters_and_payloads_may_have_any_number_of_values(server):
    many = [0] * 510_000
    assert "JSON values" in server.refused(413, "POST", "/executions", {"action": "core.noop", "context": {"x": many}})
    assert "JSON values" in server.refused(413, "POST", "/tokens", {"role": many})
    event = {"type": "large.seen", "payload": many, "idempotency_key": "large"}
    first = server.call("POST", "/event-log", event)
    assert first["payload"] == many and server.call("POST", "/event-log", event)["id"] == first["id"]
    assert "differs" in server.refused(409, "POST", "/event-log", event | {"payload": NUMBERS})
    assert "lone surrogate" in server.refused(422, "POST", "/event-log", event | {"payload": [*NUMBERS, "\ud800"]})


def test_a_workflow_passes_a_large_value_with_a_secret_to_a_step_and_gets_it_back(server):
    server.call("PUT", "/secrets/large-call", {"value": "open sesame"}, action="script.flow")
    body = f"""
        @workflow.durable
        def run():
            joined = workflow.run(add, {{"x": list(range({COUNT})), "y": [os.environ["SECRET_LARGE_CALL"]]}})
            return len(joined), joined[-1][::-1]
    """
    try:
        record = workflows.run(server, body)
    finally:
        server.call("DELETE", "/secrets/large-call", action="script.flow")
    assert record["result"] == [COUNT + 1, "emases nepo"]
    step = server.get(workflows.steps_of(server, record)[0])
    assert (step["parameters"]["y"], step["result"]) == (["********"], [*NUMBERS, "********"])


def test_a_rule_passes_on_a_large_payload_and_types_its_own_scalars_without_the_server_parsing_it(
    automation, lengths_parsed
):
    declared = (
        "{runner_type: shell, code: id, parameters: {numbers: {type: array}, n: {type: integer}, s: {type: string}}}"
    )
    automation.install({"pack.yaml": "ref: ops", "actions/a.yaml": declared})
    automation.apply("large", "event: go\naction: ops.a\nparameters: {numbers: '{{ event.numbers }}', n: 1, s: 1.10}")
    payload = RawJson(jsontext.dump({"numbers": 2 * NUMBERS}))
    event_id = automation.store.run(automation.services.event_log.emit(automation.store.principal, "go", payload))["id"]
    automation.settle()
    assert max(lengths_parsed) < COUNT
    event = automation.event(event_id)
    assert verdicts(event) == ["started"]
    assert automation.store.record(event["outcomes"][0]["execution"])["parameters"] == {
        "numbers": 2 * NUMBERS,
        "n": 1,
        "s": "1.10",
    }


@pytest.mark.parametrize("numbers", [[1], NUMBERS], ids=["small", "large"])
def test_a_rules_parameters_may_be_only_as_deep_as_a_requests(automation, numbers):
    def outcome_at(depth):
        # The rule puts two levels around this.
        nested = json.loads("[" * (depth - 2) + "]" * (depth - 2))
        (outcome,) = automation.emit("go", {"numbers": numbers, "nested": nested})["outcomes"]
        return outcome["outcome"], outcome["reason"]

    automation.install({"pack.yaml": "ref: ops", "actions/a.py": "def run(values): pass"})
    automation.apply("deep", "event: go\naction: ops.a\nparameters: {values: '{{ event }}'}")
    assert outcome_at(64) == ("started", None)
    assert outcome_at(65) == ("error", "The request is nested deeper than limits.depth (64).")


@pytest.mark.parametrize("is_stackstorms", [False, True])
def test_a_trial_shows_large_parameters_with_their_secrets_masked_and_as_text(automation, is_stackstorms):
    automation.install(stackstorm_rules.PACK)
    parameters = {"items": "{{ trigger.all }}" if is_stackstorms else "{{ event.all }}", "password": "open sesame"}
    own_rule = json.dumps({"event": "st.seen", "action": "st.take", "parameters": parameters})
    automation.apply("r", stackstorm_rules.rule(parameters=parameters) if is_stackstorms else own_rule)
    trial = automation.store.run(
        automation.services.trials.of_installed(automation.principal, "r", TrialInput({"all": 2 * NUMBERS}))
    )
    assert verdicts(trial) == ["started"]
    assert json.loads(trial["requests"][0]["parameters"].text) == {"items": 2 * NUMBERS, "password": "********"}


def test_the_server_does_not_parse_the_large_parameters_of_a_step_that_takes_code(automation, lengths_parsed):
    declared = "{runner_type: shell, code: id, code_parameters: [cmd], parameters: {numbers: {}, cmd: {}}}"
    automation.install({"pack.yaml": "ref: ops", "actions/a.yaml": declared})
    scripted_workflows.prepare(automation)
    flow = scripted_workflows.Flow(automation).start()
    parameters = {"numbers": NUMBERS, "cmd": "id"}
    lengths_parsed[:] = [0]
    step = flow.add("step", "", details={"action": "ops.a"}, parameters_json=jsontext.dump(parameters))
    assert max(lengths_parsed) < COUNT
    assert automation.store.record(step["execution"])["parameters"] == parameters


def test_a_task_with_large_parameters_has_them_cast_and_its_data_quoted(server):
    text = """
        input: [items, name]
        tasks:
          a: {action: st.take, input: {items: "{{ ctx('items') }}", count: "5"}}
          b: {action: st.local, input: {cmd: "echo {{ ctx().name }}"}}
    """
    pack = stackstorm_workflows.pack_with(text, {"items": {"type": "array"}, "name": {"type": "string"}})
    name = "$(id)" + "," * COUNT
    record = server.wait(packs.submit(server, pack, "flow", {"items": NUMBERS, "name": name}))
    assert record["error"] is None
    steps = {step["action"]: server.get(step) for step in workflows.steps_of(server, record)}
    assert steps["st.take"]["parameters"].items() >= {"items": NUMBERS, "count": 5}.items()
    assert server.file(steps["st.local"]).decode() == f"{name}\n"


@pytest.mark.parametrize("numbers", [[1], NUMBERS], ids=["small", "large"])
def test_a_key_that_comes_again_is_compared_by_value_and_large_parameters_are_not_parsed_for_that(
    automation, lengths_parsed, numbers
):
    def submit(**parameters):
        return automation.store.submit("a", parameters=parameters, idempotency_key="once")

    automation.install({"pack.yaml": "ref: demo", **{f"actions/{name}": ECHO[name] for name in ECHO}})
    first = submit(numbers=numbers, password="open sesame")
    assert submit(password="open sesame", numbers=[*numbers[:-1], float(numbers[-1])]) == first
    for changed in {"numbers": [*numbers, 0]}, {"numbers": []}, {"password": "another one"}, {"greeting": "héllo"}:
        with pytest.raises(RefusedError, match=r"differs in its parameters\."):
            submit(**{"numbers": numbers, "password": "open sesame"} | changed)
    assert max(lengths_parsed) < COUNT


def test_secret_parameters_are_limited_in_their_number_and_in_the_size_of_their_names(automation):
    declared = "{runner_type: shell, code: id, parameters: {keys: {secret: true}, other: {}}}"
    automation.install({"pack.yaml": "ref: demo", "actions/a.yaml": declared})
    store = automation.store
    assert store.record(store.submit("a", parameters={"keys": [0] * 9_999}))["parameters"] == {"keys": "********"}
    with pytest.raises(RefusedError, match="secret parameters have more than 10,000 JSON values"):
        store.submit("a", parameters={"keys": [0] * 10_000})
    with pytest.raises(RefusedError, match="names of the secret parameters are past 1 MiB"):
        store.submit("a", parameters={"keys": "open sesame", "other": {"x" * 2000: ["open sesame"] * 1000}})


class Upload:
    headers = {}  # noqa: RUF012

    def __init__(self, document):
        self._data = json.dumps(document).encode()

    async def stream(self):
        yield self._data


def test_the_server_does_not_parse_large_parameters_to_submit_or_to_repeat_them(store, lengths_parsed):
    request = {"action": "demo.plain", "parameters": {"numbers": NUMBERS}, "idempotency_key": "once"}
    pack = archive.build(as_files({"pack.yaml": "ref: demo", "actions/plain.py": "def run(numbers): pass"}))
    store.run(store.services.installer.install(store.principal, pack, "demo"))
    document = store.run(read_json(Upload(request), Limits(), 1, 1, ["parameters"]))
    first, again = (store.run(store.services.executions.submit(store.principal, document))["id"] for _ in range(2))
    rerun = store.run(store.services.executions.rerun(store.principal, str(first)))["id"]
    assert max(lengths_parsed) < COUNT
    assert first == again and store.record(rerun)["parameters"] == {"numbers": NUMBERS}


def test_a_worker_parses_neither_large_parameters_nor_a_large_result(lengths_parsed):
    async def read():
        parameters = ParameterText(jsontext.dump({"numbers": NUMBERS, "pin": "********"}), [(["pin"], 1234)])
        lines = "".join(f"{number}\n" for number in NUMBERS)
        texts = {"json": json.dumps(NUMBERS, indent=1), "jsonl": lines, "yaml": "- " + lines[:-1].replace("\n", "\n- ")}
        results = [await result_text.read(text.encode(), name, 64, "It") for name, text in texts.items()]
        return await parameters.json(), {result.text for result in results}

    assert asyncio.run(read()) == (jsontext.dump({"numbers": NUMBERS, "pin": 1234}), {jsontext.dump(NUMBERS)})
    assert max(lengths_parsed) < COUNT


def test_a_large_result_outlasts_a_late_cancel_and_a_broken_one_is_refused():
    async def read(text):
        reading = asyncio.create_task(result_text.read(text.encode(), "json", 64, "It"))
        await asyncio.sleep(0)
        reading.cancel()
        return await reading

    assert asyncio.run(read(json.dumps(NUMBERS))).value == NUMBERS
    with pytest.raises(RefusedError, match="Expecting"):
        asyncio.run(read(json.dumps(NUMBERS)[:-1]))


@pytest.fixture
def killed(monkeypatch):
    """Holds the first helper process that is sent a call, which is killed."""
    send = time_limit._Process.send
    killed = []

    def kill_first(process, message):
        if not killed:
            killed.append(process)
            os.kill(process.child.pid, signal.SIGKILL)
        send(process, message)

    monkeypatch.setattr(time_limit._Process, "send", kill_first)
    return killed


def test_a_helper_that_is_killed_is_replaced_and_a_small_value_needs_none(killed):
    text = json.dumps(NUMBERS)
    assert large_values.apply_blocking(len, "[1]") == 3 and not killed
    assert large_values.apply_blocking(len, text) == len(text) and killed


def test_large_parameters_are_not_refused_because_their_helper_is_killed(store, killed):
    pack = archive.build(as_files({"pack.yaml": "ref: demo", "actions/plain.py": "def run(numbers): pass"}))
    store.run(store.services.installer.install(store.principal, pack, "demo"))
    assert store.record(store.submit(parameters={"numbers": NUMBERS}))["parameters"] == {"numbers": NUMBERS}
    assert killed


def test_a_large_trigger_is_dropped_for_its_schema_and_not_because_its_helper_is_killed(killed):
    schemas = {"payload": {"type": "object", "properties": {"numbers": {"type": "array"}}}, "parameters": {}}
    installed = trigger_types.InstalledType("house.opened", schemas)
    assert trigger_types.why_dropped(installed, jsontext.dump({"numbers": NUMBERS})) is None and killed
    assert "does not fit" in trigger_types.why_dropped(installed, jsontext.dump({"numbers": {"all": NUMBERS}}))


@pytest.mark.parametrize("numbers", [[1], NUMBERS], ids=["small", "large"])
def test_a_trial_says_the_same_of_a_payload_of_any_size(automation, numbers):
    def tried(payload):
        given = TrialInput(RawJson(jsontext.dump(payload)) if numbers is NUMBERS else payload)
        return automation.call(automation.services.trials.of_installed, "hook", given)

    automation.apply("hook", "webhook: bearer\naction: core.noop")
    assert tried({"body": numbers})["warnings"] == []
    assert "Give what its sender posts" in tried({"comment": {"body": numbers}})["warnings"][0]
    with pytest.raises(RefusedError, match="lone surrogate"):
        tried({"body": [*numbers, "\ud800"]})


@pytest.mark.parametrize("numbers", [[1], [0] * COUNT], ids=["small", "large"])
def test_a_sealed_result_is_checked_but_no_transaction_waits_for_a_helper(automation, monkeypatch, numbers):
    def finish_step(true_result):
        step = flow.add_step("core.noop")
        store.place()
        store.start("flows")
        key = store.read(store.services.key_manager.keys_for_secret_files, store.record(step)["uuid"])[0]
        sealed = key.seal_text(TRUE_RESULT, f"[]\n{true_result}")
        store.report("flows", step, Outcome(return_code=0, duration_ms=1, result="[]", true_result=sealed))

    def add_again():
        entry = {"position": flow.position, "kind": "step", "label": "", "fingerprint": "", "line": 1}
        return flow.call("add", flow.position, entries=[entry | {"details": {"action": "core.noop"}}])["entries"][0]

    store, waiting_threads, call = automation.store, set(), time_limit.TimeLimit.call
    monkeypatch.setattr(
        time_limit.TimeLimit,
        "call",
        lambda *given: waiting_threads.add(threading.current_thread().name) or call(*given),
    )
    scripted_workflows.prepare(automation)
    flow = scripted_workflows.Flow(automation).start()
    finish_step(jsontext.dump(numbers))
    assert flow.wait() == add_again()["value"] == numbers

    finish_step(jsontext.dump(numbers) + '},{"position":99')
    for read in flow.wait, add_again:
        with pytest.raises(CorruptDataError, match="is not JSON"):
            read()
    assert {name.rpartition("_")[0] for name in waiting_threads} <= {"attune-large-values"}


def test_a_result_of_middling_size_is_masked_off_the_event_loop():
    def thread_for(length):
        return asyncio.run(apply_masking(lambda _: threading.current_thread(), "x" * length))

    assert thread_for(100) is threading.main_thread()
    assert thread_for(large_values.MOST_BYTES_IN_PLACE) is not threading.main_thread()
