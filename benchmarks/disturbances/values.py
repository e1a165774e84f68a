"""Large values on their way in, and many secrets. Each body is encoded ahead, so that the sender costs little."""

import base64
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from disturbances import case

SECONDS = 3
OBJECTS = 5_000_000
INTEGERS = [number % 10 for number in range(1_950_000)]
# A shell prints the result, since building it in Python would take a processor from the server for a second.
PRINT_OBJECTS = f"printf '['; yes '{{}},' | tr -d '\\n' | head -c {3 * OBJECTS - 3}; printf '{{}}]'"
COUNT = "def run(numbers: list[int]):\n    return len(numbers)\n"
PASS_ON = """from attune import workflow
@workflow.durable
def run(count: int):
    return workflow.run("bench.count", {"numbers": [7] * count})
"""
COUNT_WITH_CODE = """entry_point: count.py
code_parameters: [setup]
parameters: {numbers: {type: array}, setup: {type: string}}
"""
ENCRYPTED = {"artifacts__encrypt": "true"}


def encoded(document):
    return json.dumps(document, separators=(",", ":")).encode()


def repeat(timed, disturb):
    with timed():
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            disturb()


def run(api, body):
    """Returns the record of a request that has succeeded, as bytes, since parsing it would take long."""
    record = api.post("/executions?wait=120", content=body).content
    assert b'"status":"succeeded"' in record, record[:1000] + record[-1000:]
    return record


def return_objects(api, timed):
    body = encoded({"action": "core.shell", "parameters": {"cmd": PRINT_OBJECTS}})

    def disturb():
        assert run(api, body).count(b"{},") >= OBJECTS - 1

    repeat(timed, disturb)


@case("A result of 15 MB of empty objects")
def result_of_objects(api, timed):
    return_objects(api, timed)


@case("The same, encrypted", **ENCRYPTED)
def encrypted_result_of_objects(api, timed):
    return_objects(api, timed)


def count_integers(api, timed, request):
    body = encoded(request)

    def disturb():
        assert b'"result":%d' % len(INTEGERS) in run(api, body)

    repeat(timed, disturb)


@case("A parameter of 3.9 MB of integers", {"count.py": COUNT})
def parameter_of_integers(api, timed):
    count_integers(api, timed, {"action": "bench.count", "parameters": {"numbers": INTEGERS}})


@case("A workflow that passes 3.9 MB of integers to a step", {"count.py": COUNT, "pass_on.py": PASS_ON})
def step_with_integers(api, timed):
    count_integers(api, timed, {"action": "bench.pass_on", "parameters": {"count": len(INTEGERS)}})


@case(
    "The same, where the step's action takes code",
    {"count.py": COUNT, "count.yaml": COUNT_WITH_CODE, "pass_on.py": PASS_ON},
)
def code_step_with_integers(api, timed):
    step_with_integers(api, timed)


@case("An idempotency key that comes again with another 3.9 MB of integers", {"count.py": COUNT})
def reused_key_with_integers(api, timed):
    request = {"action": "bench.count", "idempotency_key": "once"}
    run(api, encoded(request | {"parameters": {"numbers": INTEGERS}}))
    body = encoded(request | {"parameters": {"numbers": [*INTEGERS, 0]}})

    def disturb():
        assert api.post("/executions", content=body).status_code == 409

    repeat(timed, disturb)


@case("An event of 15 MB of empty objects")
def event_of_objects(api, timed):
    body = encoded({"type": "bench.seen", "payload": [{}] * OBJECTS})
    repeat(timed, lambda: api.post("/event-log", content=body).raise_for_status())


def attune(api, *arguments):
    command = [sys.executable, "-P", "-m", "attune", *arguments, "--json"]
    return json.loads(subprocess.run(command, env=api.env, check=True, capture_output=True).stdout)


def install(api, documents):
    with tempfile.TemporaryDirectory() as folder:
        for name, document in documents.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(encoded(document))
        attune(api, "pack", "install", folder)


def install_webhook(api):
    rule = {"webhook": "bearer", "action": "bench.count", "parameters": {"numbers": "{{ event.body }}"}}
    install(api, {"pack.yaml": {"ref": "hooks"}, "rules/count.yaml": rule})


@case("A StackStorm workflow that passes 3.9 MB of integers to a task", {"count.py": COUNT})
def task_with_integers(api, timed):
    action = {"name": "pass_on", "runner_type": "orquesta", "entry_point": "workflows/pass_on.yaml"}
    action["parameters"] = {"numbers": {"type": "array"}}
    task = {
        "action": "bench.count",
        "input": {"numbers": "{{ ctx().numbers }}"},
        "next": [{"publish": [{"count": "{{ result() }}"}]}],
    }
    flow = {"version": 1.0, "input": ["numbers"], "tasks": {"count": task}, "output": [{"count": "{{ ctx().count }}"}]}
    pack = {"ref": "tasks", "name": "tasks", "author": "bench"}
    install(api, {"pack.yaml": pack, "actions/pass_on.yaml": action, "actions/workflows/pass_on.yaml": flow})
    body = encoded({"action": "tasks.pass_on", "parameters": {"numbers": INTEGERS}})

    def disturb():
        assert b'"count":%d' % len(INTEGERS) in run(api, body)

    repeat(timed, disturb)


@case("A trial of a rule that passes 3.9 MB of integers to its action", {"count.py": COUNT})
def trial_with_integers(api, timed):
    install_webhook(api)
    body = encoded({"event": {"body": INTEGERS}})

    def disturb():
        assert b'"outcome":"started"' in api.post("/rules/hooks.count/test", content=body).content

    repeat(timed, disturb)


@case("A webhook whose rule passes 3.9 MB of integers to its action", {"count.py": COUNT})
def webhook_with_integers(api, timed):
    install_webhook(api)
    secret = attune(api, "rule", "secret", "hooks.count", "--generate")["secret"]
    headers = {"Authorization": f"Bearer {secret}", "Content-Type": "application/json"}
    url, body = api.base_url.copy_with(path="/hooks/default/hooks.count"), encoded(INTEGERS)

    def disturb():
        event = api.post(url, content=body, headers=headers).raise_for_status().json()["event"]
        assert b'"outcome":"started"' in api.get(f"/event-log/{event}?wait=120").content

    repeat(timed, disturb)


@case("1,000 secrets of 3.2 KB, of which one changes four times a second", {"nothing.py": "def run(): pass\n"})
def changing_secret(api, timed):
    chance = random.Random(1)

    def store(number):
        value = base64.b64encode(chance.randbytes(2400)).decode()
        api.put(f"/secrets/s{number:03}", params={"pack": "bench"}, json={"value": value}).raise_for_status()

    def disturb():
        store(0)
        assert len(json.loads(run(api, encoded({"action": "bench.nothing"})))["messages"]) == 1
        time.sleep(0.25)

    for number in range(1000):
        store(number)
    repeat(timed, disturb)


@case(
    "A secret parameter of 9,999 different strings",
    {"count.py": COUNT, "count.yaml": "entry_point: count.py\nparameters: {numbers: {secret: true}}"},
)
def secret_parameter_of_strings(api, timed):
    chance = random.Random(1)

    def disturb():
        strings = [chance.randbytes(12).hex() for _ in range(9_999)]
        assert b'"result":9999' in run(api, encoded({"action": "bench.count", "parameters": {"numbers": strings}}))

    repeat(timed, disturb)
