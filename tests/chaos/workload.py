"""The actions of a fault run, and the requests and webhooks that start them."""

import itertools
from dataclasses import dataclass

from chaos import workflows

LIMIT = 2
USERS = ("first", "second", "third")

_START = 'me=$ATTUNE_EXECUTION_UUID; cd "$PARAM_FOLDER"; echo "began $me" >> journal\n'
_END = 'sleep "$PARAM_SECONDS"; echo "ended $me" >> journal; echo "[\\"$me\\"]"\n'
# The kernel counts: a lock is held until the last process of the action that took it is gone.
_TAKE_A_PLACE = f"""
for place in $(seq {LIMIT}) $(seq {LIMIT}) none; do exec 9> "place-$place"; flock -n 9 && break; done
[ "$place" != none ] || echo "crowded $me" >> journal
"""
PACK = {
    "plain.sh": _START + _END,
    "messy.sh": _START + "setsid sleep 600 > /dev/null 2>&1 &\n" + _END,
    "limited.yaml": f"concurrency: {{limit: {LIMIT}}}",
    "limited.sh": _START + _TAKE_A_PLACE + _END,
    "retried.yaml": "retry: {retries: 2, delay: 0.1, when: [abandoned]}",
    "retried.sh": _START + _END,
    "forked.py": """
        import os, time

        def run(folder, seconds):
            me = os.environ["ATTUNE_EXECUTION_UUID"]
            with open(f"{folder}/journal", "a", buffering=1) as journal:
                journal.write(f"began {me}\\n")
                time.sleep(seconds)
                journal.write(f"ended {me}\\n")
            return [me]
    """,
}
_MIX = {"plain": 20, "forked": 60, "messy": 8, "limited": 2, "retried": 10}
_BATCH_SIZES = (1, 10, 25, 50)
# Scattered among the others, the limited ones would seldom be enough to pass their limit. So they also come in bursts.
_BURST_SIZE = 4 * LIMIT
_BATCHES_PER_BURST = 10
_CANCELLED = 0.01
_IMPATIENT = 0.01
_URGENT = 0.05
_REQUESTS_PER_WORKFLOW = 75


@dataclass
class Batch:
    user: str
    requests: list
    cancelled: list
    """The indexes of the requests that are cancelled as soon as they are accepted."""

    @property
    def executions(self):
        """The least number of executions that it leads to. A rule follows up each ending of `messy`."""
        workflows_steps = sum(workflows.least_steps(each) for each in self.requests)
        return len(self.requests) + workflows_steps + sum(each["action"] == "chaos.messy" for each in self.requests)


@dataclass
class Delivery:
    key: str
    items: int
    times: int
    """How often its sender sends it."""

    # The webhook's rule starts one for each item, and another rule starts one more if there is only one item.
    executions = 2


def parts(chance, executions, count, folder):
    """Returns `count` lists of batches and deliveries, which together lead to at least this many executions."""
    # A small run has its workflows closer together, so that it has two of each shape.
    spacing = min(_REQUESTS_PER_WORKFLOW, executions // (3 * len(workflows.PLANS)) + 1)
    source, planned, result = _endless(chance, folder, spacing), 0, []
    for number in range(1, count + 1):
        result.append([])
        while planned < executions * number / count:
            result[-1].append(next(source))
            planned += result[-1][-1].executions
    return result


def _endless(chance, folder, workflow_spacing):
    numbers = itertools.count()
    for turn in itertools.count():
        if turn % 2:
            yield Delivery(str(turn), items=chance.randint(1, 2), times=chance.randint(1, 2))
        is_burst = turn % _BATCHES_PER_BURST == 0
        mix, size = ({"limited": 1}, _BURST_SIZE) if is_burst else (_MIX, chance.choice(_BATCH_SIZES))
        requests = [
            _request(chance, mix, number, folder, workflow_spacing) for number in itertools.islice(numbers, size)
        ]
        actions = [index for index, each in enumerate(requests) if each["action"] != workflows.ACTION]
        cancelled = [index for index in actions if chance.random() < _CANCELLED]
        # These overtake the queue, so that the cancel meets them as they start or run.
        for index in cancelled:
            requests[index]["priority"] = 2
        yield Batch(chance.choice(USERS), requests, cancelled)


def _request(chance, mix, number, folder, workflow_spacing):
    if number % workflow_spacing == 0:
        return workflows.request(number // workflow_spacing, folder) | {"idempotency_key": str(number)}
    (action,) = chance.choices(list(mix), mix.values())
    # Only `LIMIT` of the limited ones run at a time, so they have to be short to keep up with the others.
    seconds = chance.uniform(0.01, 0.05 if action == "limited" else 0.2)
    return {
        "action": f"chaos.{action}",
        "parameters": {"folder": str(folder), "seconds": round(seconds, 2)},
        "idempotency_key": str(number),
        "start_within": 1 if chance.random() < _IMPATIENT else None,
        "priority": 1 if chance.random() < _URGENT else 0,
    }
