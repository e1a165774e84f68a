"""Carries decisions out within a transaction: checks what only that can check, starts executions, records outcomes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from hashlib import sha256

from attune.common.errors import RefusedError, WrongKeyError
from attune.model.execution import HELD
from attune.model.rules.rule import BY_IMPORTANCE, LONGEST_CHAIN, Throttle
from attune.server.automation.events import store as event_store
from attune.server.automation.events.types import OutcomeRow
from attune.server.automation.matching import store
from attune.server.automation.matching.decider import error_outcome
from attune.server.automation.matching.store import UnfinishedRun
from attune.server.automation.matching.types import DISABLED, Decision, NoRun, PlannedRun
from attune.server.automation.notifiers.messages.causes import Causes
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.types import LastOutcome, RuleRow, RuleState
from attune.server.db.transaction import WriteTx
from attune.server.engine.submit.service import Executions
from attune.server.engine.submit.types import NewExecution
from attune.server.keys.service import KeyManager
from attune.server.operations import store as operation_store
from attune.server.operations.service import Operations


@dataclass
class _Found:
    """What one transaction has found to keep rules from starting. It asks once, since the rules are locked."""

    unfinished_runs: dict[int, UnfinishedRun] = field(default_factory=dict)
    """By the rule's ID."""
    last_starts: dict[tuple[int, str], str] = field(default_factory=dict)
    """By the rule's ID and the key of its throttle."""

    def unfinished_run(self, tx: WriteTx, rule: RuleRow) -> UnfinishedRun | None:
        run = self.unfinished_runs.get(rule.id) or store.oldest_unfinished(tx, rule.environment_id, rule.name)
        if run:
            self.unfinished_runs[rule.id] = run
        return run

    def why_throttled(self, tx: WriteTx, rule_id: int, throttle: Throttle, key: str) -> str | None:
        last_start = self.last_starts.pop((rule_id, key), None) or store.last_start(tx, rule_id, key)
        reason = _why_throttled(tx, throttle, last_start)
        if last_start and reason:
            self.last_starts[rule_id, key] = last_start
        return reason


class Firing:
    """Carries out decisions. The caller has locked their rules, and has checked that each has the same revision."""

    def __init__(self, executions: Executions, operations: Operations, key_manager: KeyManager) -> None:
        self._executions = executions
        self._operations = operations
        self._key_manager = key_manager

    def carry_out(self, tx: WriteTx, decisions: Sequence[tuple[int, Decision]], states: dict[int, RuleState]) -> None:
        """Starts what each decision plans, and stores its outcomes. Each decision comes with the ID of its event."""
        outcomes: list[OutcomeRow] = []
        # Executions that nothing can refuse or has to wait for share one insert. Each has the index of its outcome.
        deferred: dict[int, NewExecution] = {}
        last_of_each_rule: dict[int, slice] = {}
        causes, found = Causes(tx), _Found()
        for event_id, decision in decisions:
            first_index = len(outcomes)
            items = self._items_that_still_hold(tx, decision, states[decision.rule.id], found)
            for number, item in enumerate(items):
                outcome = OutcomeRow(event_id, decision.rule.name, number, "started")
                if isinstance(item, NoRun):
                    outcome = outcome._replace(verdict=item.verdict, reason=item.reason)
                elif _is_plain(decision, item):
                    deferred[len(outcomes)] = _for_event(item.execution, event_id)
                else:
                    outcome = self._start_unless_throttled(tx, decision, item, outcome, found)
                outcomes.append(outcome)
            causes.outcomes(decision, outcomes[first_index:])
            last_of_each_rule[decision.rule.id] = slice(first_index, len(outcomes))

        for index, inserted in zip(deferred, self._executions.insert(tx, list(deferred.values())), strict=True):
            outcomes[index] = outcomes[index]._replace(execution_id=inserted.id)
        event_store.add_outcomes(tx, outcomes)
        for rule_id, of_last_event in last_of_each_rule.items():
            rule_store.set_last_outcome(tx, rule_id, _summary(outcomes[of_last_event], tx.now()))

    def _items_that_still_hold(
        self, tx: WriteTx, decision: Decision, state: RuleState, found: _Found
    ) -> list[PlannedRun | NoRun]:
        """Returns a decision's items, with each run replaced if the whole event is to start nothing."""
        if not state.enabled and not decision.is_forced:
            return [DISABLED]
        if all(isinstance(item, NoRun) for item in decision.items):
            return decision.items
        obstacle = _end_of_chain(tx, decision) or _earlier_run(tx, decision.rule, found)
        return [item if isinstance(item, NoRun) else obstacle or item for item in decision.items]

    def _start_unless_throttled(
        self, tx: WriteTx, decision: Decision, run: PlannedRun, outcome: OutcomeRow, found: _Found
    ) -> OutcomeRow:
        rule_id, throttle = decision.rule.id, decision.rule.outline.throttle
        key = _throttle_key(throttle, run.execution) if throttle else ""
        if throttle and (reason := found.why_throttled(tx, rule_id, throttle, key)):
            return outcome._replace(verdict="throttled", reason=reason)
        try:
            outcome = self._start(tx, decision, run, outcome)
        except WrongKeyError:
            raise
        except RefusedError as error:
            return outcome._replace(verdict="error", reason=error_outcome(error).reason)
        if throttle and outcome.verdict == "started":
            store.note_start(tx, rule_id, key)
        return outcome

    def _start(self, tx: WriteTx, decision: Decision, run: PlannedRun, outcome: OutcomeRow) -> OutcomeRow:
        """Inserts one execution or operation. A refusal leaves the transaction unchanged."""
        row = decision.rule
        execution = _for_event(run.execution, outcome.event_id)
        if execution.secret_parameters:
            # This refuses if there is no key, which the insert would find out only after it has added the row.
            self._key_manager.keyring_for_writing(tx)
        must_wait = row.outline.overlap == "queue" and bool(store.oldest_unfinished(tx, row.environment_id, row.name))
        if run.limits:
            operation = self._operations.insert(tx, execution, run.limits, is_held=must_wait)
            return outcome._replace(operation=operation, execution_id=operation_store.first_member(tx, operation))
        if earlier := self._executions.find_earlier(tx, execution):
            return outcome._replace(verdict="skipped", reason=f"Execution {earlier.id} has the same idempotency key.")
        if must_wait:
            execution = replace(execution, row=execution.row._replace(lane=None, not_before=HELD))
        (inserted,) = self._executions.insert(tx, [execution])
        return outcome._replace(execution_id=inserted.id)


def _is_plain(decision: Decision, run: PlannedRun) -> bool:
    """Tells whether a run can neither be refused by the transaction, nor matter to a later one of the same rule."""
    rule = decision.rule.outline
    execution = run.execution
    is_unconditional = rule.overlap == "allow" and rule.throttle is None
    return is_unconditional and not (run.limits or execution.secret_parameters or execution.row.idempotency_key)


def _for_event(execution: NewExecution, event_id: int) -> NewExecution:
    return replace(execution, row=execution.row._replace(event=event_id))


def _end_of_chain(tx: WriteTx, decision: Decision) -> NoRun | None:
    """Stops rules that start each other without end."""
    chain, name = decision.chain, decision.rule.name
    if chain is None:
        return None
    # Several rules that hear each other would multiply at every step, long before any one chain had its full length.
    is_circling = name in chain.rules and event_store.starts_in_chain(tx, chain.id, name) >= LONGEST_CHAIN
    if len(chain.rules) < LONGEST_CHAIN and not is_circling:
        return None
    rules = ", ".join(dict.fromkeys(chain.rules))
    return NoRun(
        "error", f"A chain of rules stops at a depth of {LONGEST_CHAIN}. These have started each other: {rules}."
    )


def _earlier_run(tx: WriteTx, rule: RuleRow, found: _Found) -> NoRun | None:
    blocker = found.unfinished_run(tx, rule) if rule.outline.overlap == "skip" else None
    if blocker is None:
        return None
    return NoRun("skipped", f"Its last run, execution {blocker.id}, has not finished, and it says `overlap: skip`.")


def _throttle_key(throttle: Throttle, execution: NewExecution) -> str:
    # Secrets count as their masks, since the hash of a weak secret would give it away.
    shown = json.loads(execution.row.parameters) if throttle.by else {}
    return sha256(json.dumps([shown.get(name) for name in throttle.by], sort_keys=True).encode()).hexdigest()[:40]


def _why_throttled(tx: WriteTx, throttle: Throttle, last_start: str | None) -> str | None:
    if last_start is None:
        return None
    until = datetime.fromisoformat(last_start) + timedelta(seconds=throttle.seconds)
    if until <= tx.time():
        return None
    same = f" for the same {' and '.join(throttle.by)}" if throttle.by else ""
    return f"It ran{same} at {last_start[:19]}Z, and may run again at {until:%Y-%m-%dT%H:%M:%S}Z."


def _summary(outcomes: list[OutcomeRow], now: str) -> LastOutcome:
    outcome = min(outcomes, key=lambda outcome: BY_IMPORTANCE.index(outcome.verdict))
    return LastOutcome(
        event=outcome.event_id, time=now, outcome=outcome.verdict, execution=outcome.execution_id, reason=outcome.reason
    )
