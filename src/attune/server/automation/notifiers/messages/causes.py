"""Works out who has to hear of something, and stores a notice for each, in the transaction in which it happens."""

from collections.abc import Sequence
from functools import cache, partial

from attune.common.formats import jsontext
from attune.model.execution import FAILURES, Status
from attune.model.packs.notify import DEFAULT_NOTIFIER, Notify, Occasion, notifiers_for, opts_out
from attune.model.rules.event_types import SCHEDULE_MISSED, SENSOR_FAILED, WORKER_LOST
from attune.server.automation.events.types import Event, OutcomeRow
from attune.server.automation.matching import store as run_store
from attune.server.automation.matching.types import DISABLED, STALE_TICK, Decision
from attune.server.automation.notifiers import store as notifier_store
from attune.server.automation.notifiers.messages import store
from attune.server.automation.notifiers.messages.types import Notice, NoticeKind
from attune.server.automation.rules import store as rule_store
from attune.server.automation.triggers.store import EndedExecution
from attune.server.catalog import store as catalog_store
from attune.server.db.transaction import WriteTx
from attune.server.engine.workflows.lineage import Ancestor

# The kind of notice for each type of event that `default` hears, and the key of the payload that names its subject.
_EVENTS: dict[str, tuple[NoticeKind, str]] = {
    SCHEDULE_MISSED: ("missed", "rule"),
    SENSOR_FAILED: ("sensor_failed", "sensor"),
    WORKER_LOST: ("worker_lost", "worker"),
}


class Causes:
    """Stores the notices of one transaction. It looks each rule, action and notifier up only once."""

    def __init__(self, tx: WriteTx) -> None:
        self._tx = tx
        self._notifiers = cache(partial(notifier_store.by_name, tx))
        self._rule = cache(partial(rule_store.named, tx))
        self._actions = cache(partial(catalog_store.actions, tx))
        # Whether each subject's latest run has failed, by the environment's ID and the subject.
        self._is_failing: dict[tuple[int, str], bool] = {}

    def event(self, event: Event, event_id: int) -> None:
        """Tells of a new event, if it is of a type that is told."""
        if event.type not in _EVENTS or event.replay_of or event.payload is None:
            return
        kind, noun = _EVENTS[event.type]
        name = jsontext.load(event.payload)[noun]
        notify = self._notify_of_rule(event.environment_id, name) if noun == "rule" else None
        self._add_unasked(event.environment_id, notify, "missed", Notice(kind, f"{noun} {name}", event_id=event_id))

    def outcomes(self, decision: Decision, outcomes: Sequence[OutcomeRow]) -> None:
        """Tells of what a rule has made of one event, if it failed to start something or skipped a tick."""
        rule = decision.rule
        subject = f"rule {rule.name}"
        if errors := [outcome for outcome in outcomes if outcome.verdict == "error"]:
            share = f"{len(errors)} of {len(outcomes)} items failed. The first: " if len(outcomes) > 1 else ""
            notice = Notice("error", subject, event_id=errors[0].event_id, reason=f"{share}{errors[0].reason}")
            self._set_failing(rule.environment_id, subject, True)
            self._add_unasked(rule.environment_id, rule.outline.notify, "failure", notice)
        is_tick = rule.outline.schedule and not decision.is_forced
        skips = [outcome for outcome in outcomes if outcome.verdict == "skipped" and outcome.reason != DISABLED.reason]
        if skips and skips[0].reason == STALE_TICK.reason:
            notice = Notice("skipped", subject, event_id=skips[0].event_id, reason=STALE_TICK.reason)
            self._add_unasked(rule.environment_id, rule.outline.notify, "missed", notice)
        elif is_tick and skips and rule.outline.overlap == "skip":
            run = run_store.oldest_unfinished(self._tx, rule.environment_id, rule.name)
            # A run keeps its event through its retries, and on all its workers.
            if run and store.note_blocking_run(self._tx, rule.environment_id, subject, run.event):
                notice = Notice("skipped", subject, run.id, run.operation, skips[0].event_id, skips[0].reason)
                self._add_unasked(rule.environment_id, rule.outline.notify, "missed", notice)

    def ending(self, ended: EndedExecution, status: Status) -> None:
        """Tells of the end of a run. If that is an operation, `ended` is any of its executions."""
        has_failed = status in FAILURES
        if not has_failed and status != "succeeded":
            return
        environment_id = ended.environment_id
        notify_by_subject = {}
        if ended.rule:
            notify_by_subject[f"rule {ended.rule}"] = self._notify_of_rule(environment_id, ended.rule)
        action = self._actions(environment_id, ended.pack_digest, ended.action).get(ended.action)
        if action and action.notify is not None:
            notify_by_subject[f"action {ended.action}"] = action.notify

        kinds: dict[str, NoticeKind] = {}
        for subject, notify in notify_by_subject.items():
            was_failing = self._set_failing(environment_id, subject, has_failed)
            if has_failed:
                kinds |= dict.fromkeys(notifiers_for(notify, "failure"), "failed")
                continue
            kind: NoticeKind = "recovered" if was_failing else "succeeded"
            occasions: list[Occasion] = ["success", "recovered"] if was_failing else ["success"]
            kinds = dict.fromkeys(notifiers_for(notify, *occasions), kind) | kinds
        if has_failed and ended.rule:
            of_rule = notify_by_subject[f"rule {ended.rule}"]
            kinds |= dict.fromkeys(self._default_unless_opted_out(environment_id, of_rule), "failed")
        kinds = self._with_default_for_the_missing(environment_id, kinds)

        for name, kind in kinds.items():
            notice = Notice(kind, next(iter(notify_by_subject)), ended.id, ended.operation)
            store.add(self._tx, environment_id, [name], notice)

    def approval(self, environment_id: int, notice: Notice, workflows: Sequence[Ancestor]) -> None:
        """Tells of an approval. `workflows` has the one that asks and those above it, whose rules count too."""
        notifies = [self._notify_of_rule(environment_id, above.rule) for above in workflows if above.rule]
        for above in workflows:
            action = self._actions(environment_id, above.pack_digest, above.action).get(above.action)
            notifies.append(action.notify if action else None)
        wanted = [notify for notify in notifies if notify is not None and not opts_out(notify)]
        names = [name for notify in wanted for name in notify.get("to", [DEFAULT_NOTIFIER])]
        if not any(map(opts_out, notifies)):
            names += self._default_unless_opted_out(environment_id, None)
        store.add(self._tx, environment_id, dict.fromkeys(names), notice)

    def _add_unasked(self, environment_id: int, notify: Notify | None, occasion: Occasion, notice: Notice) -> None:
        """Stores a notice for those whom `notify` names for the occasion, and for `default`."""
        names = [*notifiers_for(notify, occasion), *self._default_unless_opted_out(environment_id, notify)]
        store.add(self._tx, environment_id, dict.fromkeys(names), notice)

    def _default_unless_opted_out(self, environment_id: int, notify: Notify | None) -> list[str]:
        hears = not opts_out(notify) and DEFAULT_NOTIFIER in self._notifiers(environment_id)
        return [DEFAULT_NOTIFIER] if hears else []

    def _with_default_for_the_missing(self, environment_id: int, kinds: dict[str, NoticeKind]) -> dict[str, NoticeKind]:
        """Lets `default` hear what is meant for a notifier that does not exist."""
        missing = [name for name in kinds if name not in self._notifiers(environment_id)]
        if missing and DEFAULT_NOTIFIER in self._notifiers(environment_id):
            return {DEFAULT_NOTIFIER: kinds[missing[0]]} | kinds
        return kinds

    def _notify_of_rule(self, environment_id: int, name: str) -> Notify | None:
        rule = self._rule(environment_id, name)
        return rule.outline.notify if rule else None

    def _set_failing(self, environment_id: int, subject: str, is_failing: bool) -> bool:
        """Notes how a subject's latest run has ended, and returns whether the one before had failed."""
        key = environment_id, subject
        was_failing = self._is_failing[key] if key in self._is_failing else store.is_failing_now(self._tx, *key)
        if was_failing != is_failing:
            store.set_failing(self._tx, environment_id, subject, is_failing)
        self._is_failing[key] = is_failing
        return was_failing
