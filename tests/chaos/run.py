"""Two servers and four workers run the workload, while they and what they rest on are killed, paused and restarted.

The seed fixes the requests and the kinds of fault. Where in an execution each fault lands is up to the machine.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import psycopg

from attune.common.clock import timestamp
from chaos import evidence, rules, workflows, workload
from chaos.checker import STUCK_SECONDS
from chaos.client import Client
from chaos.database import ReplicatedDatabase
from chaos.faults import KINDS, WORKERS, plan
from chaos.system import System

_MOST_LIMITED_WAITING = 80


@dataclass
class FaultCounts:
    struck: Counter = field(default_factory=Counter)
    """The faults of each kind."""
    hit: Counter = field(default_factory=Counter)
    """Those that struck while a requested execution was running: for a worker's fault, on that worker."""


class StuckError(Exception):
    """What the run was waiting for has not happened in `STUCK_SECONDS`."""


def fault_run(folder, rabbitmq, seed, executions, faults, slots, without=(), say=print):
    """Runs at least this many executions through these faults. Returns the `Evidence` and the `FaultCounts`."""
    chance = random.Random(seed)
    with ExitStack() as stack:
        database = stack.enter_context(ReplicatedDatabase())
        final_events = stack.enter_context(closing(evidence.FinalEvents(rabbitmq)))
        # This waits for the faults that are under way, which end quickly once the system is closed.
        threads = stack.enter_context(ThreadPoolExecutor(len(KINDS)))
        system = stack.enter_context(closing(System(folder, database, rabbitmq, slots, without)))
        system.start()
        first_ticks, webhook = _install(system.server, folder)
        client = stack.enter_context(closing(Client(system, webhook)))
        pacer = Pacer(system, client, final_events, threads, say)
        try:
            pacer.run(workload.parts(chance, executions, faults + 1, folder), plan(chance, faults))
        except StuckError:
            say("The run is stuck, so the checker gets it as it is.")
        end = _come_to_rest(system, say)
        say("Gathering the evidence.")
        periods = {name: (first, end) for name, first in first_ticks.items()}
        return evidence.gather(folder, system, client, final_events, periods, slots), pacer.counts


class Pacer:
    """Sends one part of the workload for each fault, and strikes in the middle of that part."""

    def __init__(self, system, client, final_events, threads, say):
        self.counts = FaultCounts()
        self._system, self._client, self._final_events = system, client, final_events
        self._threads, self._say = threads, say
        self._sending = []
        self._outages = {}
        """The future of each victim's last fault."""

    def run(self, parts, faults):
        backlog = sum(each.executions for part in parts for each in part) // len(parts)
        for number, (part, fault) in enumerate(zip(parts, [*faults, None], strict=True), 1):
            # The queue neither runs dry nor grows, so the faults are spread evenly over the work.
            _wait_until(lambda: self._is_sent() and self._count_unfinished() <= backlog)
            # Those under the limit end no faster on a fast machine. Left to pile up, they would pass for stuck.
            _wait_until(lambda: self._count_unfinished("AND action = 'chaos.limited'") <= _MOST_LIMITED_WAITING)
            self._sending = self._client.send(part)
            if fault:
                self._strike(fault, number)
        _wait_until(lambda: self._is_sent() and all(map(self._has_recovered, self._outages)))

    def _strike(self, fault, number):
        """Starts a fault. Faults overlap, but each victim has recovered before its next one."""
        victim = _wait_until(lambda: next(filter(self._has_recovered, fault.victims), None))

        def is_busy():
            on_victim = f"AND worker = '{victim}'" if victim in WORKERS else ""
            return self._count_unfinished(f"AND holder IS NOT NULL AND started IS NOT NULL {on_victim}") > 0

        def outcome():
            if sum(each.done() for each in self._sending) >= len(self._sending) // 2 and is_busy():
                return "hit"
            return "missed" if self._is_sent() and not self._count_unfinished() else None

        is_hit = _wait_until(outcome) == "hit"
        self._outages[victim] = self._threads.submit(self._cause, fault, victim)
        self.counts.struck[fault.kind] += 1
        self.counts.hit[fault.kind] += is_hit
        self._say(f"Fault {number}: {fault.kind} ({victim})")

    def _cause(self, fault, victim):
        self._system.strike(fault, victim)
        # The broker would take ever longer to restart if the queue were left to grow.
        if victim == "broker":
            self._final_events.receive()

    def _is_sent(self):
        return all(map(_has_succeeded, self._sending))

    def _has_recovered(self, victim):
        return victim not in self._outages or _has_succeeded(self._outages[victim])

    def _count_unfinished(self, condition=""):
        """Counts the executions that are unfinished and no rule's, since schedules never let those run out."""
        query = f"SELECT count(*) FROM execution WHERE finished IS NULL AND rule IS NULL {condition}"
        return self._system.database.sql(query)[0][0]


def _install(server, folder):
    """Installs the pack and the rules. Returns the first tick of each schedule, and the webhook's path and secret."""
    server.machine.cli("pack", "install", server.machine.pack(workload.PACK | workflows.PACK, "chaos"))
    applied = [server.call("POST", "/rules", rule) for rule in rules.definitions(folder)]
    first_ticks = {rule["name"]: rule["next"][0] for rule in applied if rule["schedule"]}
    return first_ticks, server.call("POST", f"/rules/{rules.WEBHOOK}/secret/generate")


def _come_to_rest(system, say):
    """Stops the schedules, and waits for all work to end. Returns the time up to which the schedules have to account.

    Whatever does not end is left to the checker.
    """
    sql, now = system.database.sql, timestamp(datetime.now(UTC))
    with suppress(StuckError):
        _wait_until(lambda: sql("SELECT min(next_due) FROM rule")[0][0] > now)
    for name in rules.SCHEDULES:
        system.server.call("POST", f"/rules/{name}/disable")
    work = " OR ".join(
        f"EXISTS (SELECT FROM {rows})" for rows in ("execution WHERE finished IS NULL", "outbox", "pending_match")
    )
    try:
        _wait_until(lambda: sql(f"SELECT {work}") == [(False,)])
        # A worker that was given up may still be stopping what it ran.
        ((newest,),) = sql("SELECT max(last_heartbeat) FROM worker")
        _wait_until(lambda: sql("SELECT min(last_heartbeat) FROM worker")[0][0] > newest)
    except StuckError:
        ((waiting,),) = sql("SELECT count(*) FROM pending_match")
        say(f"The work has not ended, and {waiting:,} events wait for rules. The evidence may contradict itself.")
    return now


def _has_succeeded(future):
    """Returns whether a future is done, and raises its error if it has one."""
    return future.done() and future.result() is None


def _wait_until(condition):
    """Returns the condition's first true value. While the database is away, the condition counts as false."""
    deadline = time.monotonic() + STUCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(psycopg.OperationalError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise StuckError
