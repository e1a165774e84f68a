"""The store on a real database, one step at a time: no loop of a scheduler or a worker runs."""

import asyncio
import json
import math
from dataclasses import replace

from attune import config
from attune.common.formats import raw_json
from attune.model.outcome import Report
from attune.model.principal import Owner
from attune.model.workers.worker import Registration
from attune.packs import archive
from attune.server.db.database import Database
from attune.server.db.wakeups import Wakeups
from attune.server.engine.lifecycle import report_store, starts
from attune.server.engine.queue.placement import PlacementPass
from attune.server.engine.queue.roster import Roster
from attune.server.engine.queue.strategies import Strategy
from attune.server.engine.queue.turns import Turns
from attune.server.engine.workers import store as worker_store
from attune.server.services import Services
from attune.server.subscriptions import outbox_for
from support.clock import Clock
from support.packs import as_files
from support.product import variables

LIMIT = 2
_PACK = {
    "pack.yaml": "ref: demo",
    "actions/plain.yaml": "{runner_type: shell, code: 'true', retry: {delay: 0}}",
    "actions/limited.yaml": f"{{runner_type: shell, code: id, retry: {{delay: 0}}, concurrency: {{limit: {LIMIT}}}}}",
    "actions/each.yaml": "{runner_type: shell, code: 'true', parameters: {x: {}}, concurrency: {limit: 1, by: [x]}}",
}


def registration_of(holder, slots=10, **details):
    usual = {"name": holder, "runtimes": ["shell", "python"], "labels": {}, "exclusive": False, "temporary": False}
    place = {"directory": "/nowhere", "worker_type": "Local", "runtime_id": None, "host": "here", "port": None}
    return Registration(instance_id=holder, slots=slots, heartbeat_interval=30, **usual | place | details)


class Store:
    def __init__(self, home, url, strategy="least_loaded", dispatcher=None, with_pack=True, **settings):
        self.clock = Clock()
        self.wakeups = []
        """Those of each commit so far."""
        self._dispatcher = dispatcher
        self._runner = asyncio.Runner()
        self._strategy, self._turns = Strategy(strategy), Turns()
        self.roster = Roster(None, kept_seconds=math.inf)
        """The workers as `place` keeps them. It hears of each commit, as a scheduler does, and reads no others."""
        self.run(self._open(config.load(None, {"ATTUNE_HOME": str(home)} | variables(database__url=url, **settings))))
        if with_pack:
            self.run(self.services.installer.install(self.principal, archive.build(as_files(_PACK)), "demo"))

    async def _open(self, settings):
        self.database = Database(settings, outbox_for(settings), self._on_commit, self.clock)
        await self.database.open(self._dispatcher)
        self.waiting_tasks = Wakeups()
        """No commit wakes these. A test does."""
        self.services = Services(self.database, self.waiting_tasks, settings, is_server=True)
        self.principal = Owner("tester", "token").principal_in(await self.services.environments.named("default"))

    def _on_commit(self, wakeups, _):
        self.wakeups.append(wakeups)
        self.roster.on_wakeups(wakeups)

    def run(self, work):
        return self._runner.run(work)

    def read(self, query, *arguments):
        return self.run(self.database.read(query, *arguments))

    def write(self, change, *arguments, **options):
        async def written():
            return await self.database.write(change, *arguments, **options)

        return self.run(written())

    def sql(self, query):
        return self.read(lambda tx: tx.connection.exec_driver_sql(query).all())

    def change(self, statement):
        self.write(lambda tx: tx.connection.exec_driver_sql(statement))
        self.roster.forget()

    def submit(self, action="plain", user=None, **fields):
        request = {"action": f"demo.{action}", **fields}
        return self.run(self.services.executions.submit(self._principal_of(user), request))["id"]

    def submit_all(self, requests, user=None):
        """Submits requests for `demo.plain`, or for the action that each names, in one commit."""
        requests = [{"action": "demo.plain"} | request for request in requests]
        self.run(self.services.executions.submit_batch(self._principal_of(user), requests))

    def _principal_of(self, user):
        return replace(self.principal, user=user) if user else self.principal

    def record(self, number):
        return json.loads(raw_json.dump(self.run(self.services.records.get(self.principal, str(number)))))

    def register(self, holder, slots=10, **details):
        registration = registration_of(holder, slots, **details)
        return self.write(worker_store.register, self.principal.environment.id, registration)

    def place(self):
        while self.write(lambda tx: PlacementPass(tx, self.roster, self._turns, self._strategy).run()):
            pass

    def start(self, holder, in_doubt=()):
        return [row[0] for row in self.write(starts.start_assigned, holder, holder, in_doubt)]

    def report(self, sender, number, outcome, run_number=None):
        report = Report(number, "u", outcome=outcome, run_number=run_number)
        return self.write(report_store.take_reports, [(sender, report)])[0]

    def close(self):
        self.database.close()
        self._runner.close()
