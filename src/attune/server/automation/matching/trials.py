"""Shows what a rule would do with an event, and when a schedule is due. It starts nothing and stores nothing."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from attune.common import large_values
from attune.common.background import threads
from attune.common.clock import timestamp
from attune.common.errors import NotFoundError, RefusedError
from attune.common.formats import jsontext, raw_json
from attune.common.formats.raw_json import RawJson
from attune.common.schema.scalars import typed
from attune.common.schema.secret_fields import MASK, with_values
from attune.model.limits import Limits
from attune.model.packs.action import Action
from attune.model.principal import Principal, Right
from attune.model.request import RequestJson
from attune.model.rules import payloads
from attune.model.rules.rule import Rule
from attune.model.rules.schedule import Schedule, local_zone_name, schedule_of
from attune.model.rules.stackstorm import timer_payload
from attune.packs.rules.source import DeclaredRule
from attune.server.automation.matching.decider import Decider, error_outcome
from attune.server.automation.matching.types import NoRun, PlannedRun
from attune.server.automation.rules import store as rule_store
from attune.server.automation.rules.installer import RuleInstaller
from attune.server.automation.rules.replies import TICKS_SHOWN, next_ticks, shown_parameters
from attune.server.automation.rules.service import find_visible
from attune.server.automation.rules.types import LoadedRule, TrialOutcome, TrialReply
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx
from attune.server.keys.service import KeyManager

if TYPE_CHECKING:
    from attune.model.rules.evaluation import RenderedRequest


class TrialInput(NamedTuple):
    """What a rule is tried with."""

    event: Any = None
    """The payload. Without one, a schedule gets that of its next tick, and any other rule an empty one."""
    after: datetime | None = None
    """The time after which a schedule's ticks are listed. By default that is now."""


class _Subject(NamedTuple):
    """The rule that is tried, with its action if that is installed."""

    rule: Rule
    action: Action | None
    schedule: Schedule | None
    timezone: str
    is_callers_own: bool
    """Whether the caller has sent the rule, and so knows its parameters anyway."""


class Trials:
    """The verbs behind `attune rule test`."""

    def __init__(
        self, database: Database, decider: Decider, installer: RuleInstaller, key_manager: KeyManager, limits: Limits
    ) -> None:
        self._database = database
        self._decider = decider
        self._installer = installer
        self._key_manager = key_manager
        self._limits = limits

    async def of_installed(self, principal: Principal, name: str, given: TrialInput) -> TrialReply:
        principal.require(Right.RUN)

        def read(tx: ReadTx) -> tuple[LoadedRule, datetime]:
            return rule_store.load(tx, self._key_manager, [find_visible(tx, principal, name)])[0], tx.time()

        (row, rule, problem), now = await self._database.read(read)
        if problem:
            raise RefusedError(problem, 409)
        subject = _Subject(rule, await self._action_of(principal, rule), row.schedule, row.timezone, False)
        return await self._try(principal, subject, given.event, given.after or now)

    async def of_new(
        self,
        principal: Principal,
        declared: DeclaredRule,
        timezone: str | None,
        given: TrialInput,
        pack_digest: str | None = None,
    ) -> TrialReply:
        """Tries a rule that is not installed. Its action need not be either.

        `pack_digest` names a version of the rule's pack, whose actions then stand in for the installed ones.
        """
        principal.require(Right.INSTALL)
        rule = declared.rule
        if pack_digest and rule.action.startswith(f"{rule.pack}."):
            rule = replace(rule, options={"pack_digest": pack_digest} | rule.options)
        action = await self._action_of(principal, rule)
        if action:
            await self._installer.check([declared], {rule.action: action}, principal)
        after = given.after or await self._database.read(ReadTx.time)
        timezone = rule.timezone or timezone or local_zone_name()
        schedule = schedule_of(rule, timezone, after.replace(microsecond=0))
        trial = await self._try(principal, _Subject(rule, action, schedule, timezone, True), given.event, after)
        if "pack_digest" not in declared.rule.options:
            for request in trial["requests"]:
                request.pop("pack_digest", None)
        return trial

    async def _action_of(self, principal: Principal, rule: Rule) -> Action | None:
        try:
            return await self._installer.action_of(rule, principal)
        except NotFoundError:
            return None

    async def _try(self, principal: Principal, subject: _Subject, event: Any, after: datetime) -> TrialReply:
        from attune.model.rules.evaluation import NoRequest, RenderedRequest

        rule, schedule = subject.rule, subject.schedule
        ticks = next_ticks(schedule, after, TICKS_SHOWN) if schedule else []
        payload = None if event is None else raw_json.dump(event)
        if payload:
            await large_values.apply(payloads.check, payload, self._limits, "The request.event")
        warnings = await _warnings_about(rule, payload)
        if schedule and not ticks:
            warnings.append("Its time has passed, so it will not run.")
        if payload is None:
            due = ticks[0] if ticks else timestamp(after)
            payload = raw_json.dump(payload_of_tick(rule.name, due, bool(rule.stackstorm)) if schedule else {})
        acting = await self._decider.principal_of(rule.name, principal.environment.id)
        evaluation = await self._decider.evaluate(rule, payload, acting) or []
        try:
            items = await self._decider.plan(rule, acting, evaluation, {})
        except RefusedError as error:
            items = [NoRun(*result) if isinstance(result, NoRequest) else error_outcome(error) for result in evaluation]
        requests = [result for result in evaluation if isinstance(result, RenderedRequest)]
        outcomes = [_outcome_of(number, item) for number, item in enumerate(items)]
        return TrialReply(
            # StackStorm's criteria alone decide that, and no error comes of them.
            matches=bool(requests) or bool(rule.stackstorm and outcomes[0]["outcome"] != "no_match"),
            requests=await _shown_requests(requests, subject),
            outcomes=outcomes,
            next=ticks,
            schedule_in_words=schedule.in_words() if schedule else None,
            timezone=subject.timezone if schedule else None,
            warnings=warnings,
        )


def payload_of_tick(rule_name: str, due: str, is_stackstorm: bool) -> object:
    """Returns what a schedule's expressions see of a tick."""
    return timer_payload(datetime.fromisoformat(due)) if is_stackstorm else {"rule": rule_name, "due": due}


async def _warnings_about(rule: Rule, payload: str | None) -> list[str]:
    if payload is None and not rule.schedule:
        return ["No event was given, so the rule was tried with an empty one."]
    if rule.stackstorm and rule.stackstorm.is_backstop:
        return ["It is a backstop rule, so a real event fires it only if no ordinary rule of its trigger matches."]
    if rule.trigger == "webhook" and not await large_values.apply(payloads.is_like_a_webhooks, payload or "{}"):
        third = "headers_lower" if rule.stackstorm else "query"
        remedy = 'Give what its sender posts as {"body": ...}.'
        return [f"A webhook's event has `body`, `headers` and `{third}`. {remedy}"]
    return []


async def _shown_requests(requests: list["RenderedRequest"], subject: _Subject) -> list[RequestJson]:
    show = partial(_show_each, requests, subject.action, subject.is_callers_own)
    if any(request.large_parameters for request in requests):
        return await large_values.in_a_process(show)
    return await threads.compute(show)


def _show_each(requests: list["RenderedRequest"], action: Action | None, is_callers_own: bool) -> list[RequestJson]:
    return [_shown_request(request, action, is_callers_own) for request in requests]


def _shown_request(rendered: "RenderedRequest", action: Action | None, is_callers_own: bool) -> RequestJson:
    """Returns a request with its secrets masked. Large parameters are a `RawJson`."""
    request = rendered.unpacked().fields
    parameters = with_values(request.get("parameters", {}), [(path, MASK) for path in rendered.secret_paths])
    shown = typed(parameters, {}) if action is None and is_callers_own else shown_parameters(parameters, action)
    return request | {"parameters": RawJson(jsontext.dump(shown)) if rendered.large_parameters else shown}


def _outcome_of(number: int, item: PlannedRun | NoRun) -> TrialOutcome:
    if isinstance(item, NoRun):
        return TrialOutcome(item=number, outcome=item.verdict, reason=item.reason)
    return TrialOutcome(item=number, outcome="started", reason=None)
