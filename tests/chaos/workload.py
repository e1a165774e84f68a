"""The actions of a fault run, and a client that gets each request accepted exactly once."""

import itertools
import threading
import time
from contextlib import suppress

import httpx2

from chaos.checker import LIMIT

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
_MIX = {"plain": 4, "forked": 3, "messy": 1, "limited": 1, "retried": 1}
_CANCELLED = 0.01
_IMPATIENT = 0.02


def requests(chance, count, folder):
    """Each with whether it is to be cancelled."""
    return [
        (
            {
                "action": f"chaos.{chance.choices(list(_MIX), _MIX.values())[0]}",
                "parameters": {"folder": str(folder), "seconds": round(chance.uniform(0.05, 0.5), 2)},
                "idempotency_key": str(number),
                "start_within": 1 if chance.random() < _IMPATIENT else None,
            },
            chance.random() < _CANCELLED,
        )
        for number in range(count)
    ]


class Submitter(threading.Thread):
    """Goes as far as it is `allowed`, through whichever server answers."""

    def __init__(self, servers, planned):
        super().__init__(daemon=True)
        self.allowed, self.accepted = threading.Semaphore(0), []
        self._servers, self._planned = servers, planned
        self._turns = itertools.cycle(list(servers))

    def run(self):
        for request, cancel in self._planned:
            self.allowed.acquire()
            self.accepted.append(uuid := self._insist("/executions", request)["uuid"])
            if cancel:
                self._insist(f"/executions/{uuid}/cancel", None)

    def _insist(self, path, body):
        while True:
            with suppress(httpx2.TransportError):
                reply = self._servers[next(self._turns)].http.post(path, json=body, timeout=1)
                if reply.status_code != 503:
                    return reply.raise_for_status().json()
            time.sleep(0.02)
