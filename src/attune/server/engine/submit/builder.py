"""Builds the `NewExecution` for a request: resolves its options, and works out where it may run."""

import json
import time
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

from attune.common.errors import RefusedError
from attune.common.formats import jsontext
from attune.config import Settings
from attune.model.authority import Authority
from attune.model.execution import HELD
from attune.model.packs.action import LONGEST_TIMEOUT, Action, PackVersion
from attune.model.packs.notify import CORE_NOTIFY
from attune.model.packs.variables import CONTEXT_PREFIX, as_variables, refuse_unfit
from attune.model.principal import Principal
from attune.model.request import (
    ExecutionRequest,
    RequestOptions,
    ResolvedOptions,
    digest_from_stored,
    given_from_stored,
    given_to_stored,
    resolved_to_stored,
)
from attune.model.values import Parameters
from attune.model.workers.placement import PER_WORKER, SENDER, SENDER_RUNTIME, Requirements
from attune.packs.messages import why_unavailable
from attune.server.engine.queue import lanes
from attune.server.engine.submit import store
from attune.server.engine.submit.parameters import CheckedParameters, ParameterChecker
from attune.server.engine.submit.types import NewExecution, NewRow, Origin

# The text of the requirements is a key of an index, and PostgreSQL takes no key that is much longer.
_LONGEST_REQUIREMENTS = 2000


class _Scheduling(NamedTuple):
    """The resolved options, and the columns that follow from them. Most requests of a batch have the same."""

    options: ResolvedOptions
    request: str
    retry: str | None
    demand: str
    lane: str | None
    limit_key: str | None


class ExecutionBuilder:
    """Builds the executions of one action, for one principal and origin."""

    def __init__(
        self, principal: Principal, origin: Origin, version: PackVersion, action: Action, settings: Settings
    ) -> None:
        if action.unavailable:
            raise RefusedError(f"{action.ref} cannot be run: {why_unavailable(version.pack, action)}.")
        self.version = version
        self.action = origin.confinement.applied_to(action) if origin.confinement else action
        self._defined_action = action
        self.parameters = ParameterChecker(principal, version.digest, action, settings.limits)
        self._principal = principal
        self._origin = origin
        self._parent = principal.execution_id or origin.parent
        self._reserved_for = origin.reservation.incarnation if origin.reservation else None
        self._authority = Authority.of(principal).to_stored()
        self._default_timeout = action.timeout or settings.worker.task_timeout
        self._schedulings: dict[tuple[str, float | None, str | None], _Scheduling] = {}

    def build(
        self, request: ExecutionRequest, parameters: CheckedParameters, digest: str | None = None
    ) -> NewExecution:
        """Builds an execution. Large parameters that have an idempotency key need their `passed_digest`."""
        action, origin = self.action, self._origin
        given = given_to_stored(request, parameters.defaulted, digest)
        scheduling = self._scheduling_of(request, given, parameters)
        row = NewRow(
            uuid=store.new_uuid(time.time()),
            environment_id=self._principal.environment.id,
            user=self._principal.user,
            authority=self._authority,
            pack=action.pack,
            action=action.ref,
            pack_digest=self.version.digest,
            rerun_of=origin.rerun_of,
            parent=self._parent,
            operation=origin.operation,
            idempotency_key=self._idempotency_key(request),
            request=scheduling.request,
            given=given,
            retry=scheduling.retry,
            demand=scheduling.demand,
            rank=-scheduling.options.priority,
            lane=scheduling.lane,
            not_before=HELD if origin.operation else None,
            limit_key=scheduling.limit_key,
            limit_size=action.concurrency.get("limit"),
            reserved_for=self._reserved_for,
            context=_context_text(request.context),
            parameters=parameters.shown_text,
            parameters_size=len(parameters.shown_text),
            rule=origin.rule,
            # The event gets its ID only in the transaction that inserts the execution.
            event=None,
            # A step's failure is its workflow's to handle, so nobody is notified of it.
            is_watched=True if origin.rule or (action.notify is not None and origin.step is None) else None,
            step=origin.step,
            step_of=" ".join(origin.step_of) or None,
            confinement=origin.confinement.to_stored() if origin.confinement else None,
            run_number=0 if action.workflow else None,
        )
        if origin.confinement:
            origin.confinement.refuse_unless_met(self._defined_action, scheduling.options)
        if origin.reservation:
            origin.reservation.refuse_unless_met(action, scheduling.options)
        return NewExecution(row, action, scheduling.options, parameters.secrets, pack_version=self.version.pack.version)

    def _scheduling_of(self, request: ExecutionRequest, given: str, parameters: CheckedParameters) -> _Scheduling:
        """Returns the scheduling of a request, which is worked out once for all the alike requests of a batch."""
        timeout = self._timeout_from(parameters)
        limit_key = self._limit_key(parameters)
        key = given, timeout, limit_key
        if key not in self._schedulings:
            options = self._resolve(request, timeout)
            demand = _demand(self.action, options, self._principal.environment.id, self._parent, self._reserved_for)
            retry = jsontext.dump(self.action.retry | {"retries": options.retries}) if options.retries else None
            lane = self._lane(demand, limit_key)
            self._schedulings[key] = _Scheduling(options, resolved_to_stored(options), retry, demand, lane, limit_key)
        return self._schedulings[key]

    def _resolve(self, request: ExecutionRequest, timeout_from_parameter: float | None) -> ResolvedOptions:
        """Lays the request's options over the action's. An option that actions have no default for passes through."""
        action = self.action
        if action.ref == CORE_NOTIFY and (request.on or request.labels or self._origin.operation):
            raise RefusedError(f"{CORE_NOTIFY} runs once, on a server, so it takes no worker, labels or `all`.")
        for name in action.labels.keys() & request.labels.keys():
            if request.labels[name] != action.labels[name]:
                raise RefusedError(
                    f"{action.ref} runs only on workers with {name}={action.labels[name]}. A request can add labels,"
                    " but not change those."
                )
        options = request.options_json()
        options.setdefault("timeout", timeout_from_parameter or self._default_timeout)
        options.setdefault("keep_processes", action.keep_processes)
        options["labels"] = action.labels | request.labels
        # JSON Schema counts 2.0 as an integer.
        options["priority"] = int(options.get("priority", 0))
        options["retries"] = int(options.get("retries", action.retry.get("retries", 0)))
        return ResolvedOptions(**options, traceparent=self._origin.traceparent)

    def _timeout_from(self, parameters: CheckedParameters) -> float | None:
        """Returns the timeout that a parameter gives, if the action has such a parameter and its value is usable."""
        if not self.action.timeout_parameter:
            return None
        seconds: Any = parameters.values.get(self.action.timeout_parameter)
        return min(seconds, LONGEST_TIMEOUT) if type(seconds) in (int, float) and seconds > 0 else None

    def _limit_key(self, parameters: CheckedParameters) -> str | None:
        """Returns the key that all executions under the same concurrency limit share."""
        limit = self.action.concurrency
        if not limit:
            return None
        owner = [limit["group"]] if "group" in limit else self.action.ref
        # Secrets count as their masks, since the hash of a weak secret would give it away.
        key = self._hash(owner, *(parameters.shown.get(name) for name in limit.get("by", ())))
        return PER_WORKER + key if limit.get("per_worker") else key

    def _lane(self, demand: str, limit_key: str | None) -> str | None:
        """Returns the lane of the queue that the execution waits in, or None if its operation holds it back."""
        limit = self.action.concurrency
        if self._origin.operation:
            return None
        if limit_key and not limit.get("by"):
            return lanes.blocked_name(demand, limit_key, limit["limit"])
        return demand

    def _idempotency_key(self, request: ExecutionRequest) -> str | None:
        """Returns the key as it is stored: a hash that differs for each user and environment."""
        return self._hash(self._principal.user, request.idempotency_key) if request.idempotency_key else None

    def _hash(self, *parts: object) -> str:
        text = json.dumps([self._principal.environment.id, *parts], sort_keys=True)
        return sha256(text.encode()).hexdigest()[:40]


def copy_for_worker(execution: NewExecution, worker: str, reserved_for: str | None, keeps_key: bool) -> NewExecution:
    """Returns a copy of an operation's execution that only `worker` may run.

    Only one row can have an idempotency key, so only the copy with `keeps_key` has it.
    """
    row = execution.row
    options = replace(execution.options, on=worker)
    given_options, defaulted = given_from_stored(row.given)
    row = row._replace(
        uuid=store.new_uuid(time.time()),
        idempotency_key=row.idempotency_key if keeps_key else None,
        request=resolved_to_stored(options),
        given=given_to_stored(RequestOptions(**given_options, on=worker), defaulted, digest_from_stored(row.given)),
        demand=_demand(execution.action, options, row.environment_id, row.parent, reserved_for),
        reserved_for=reserved_for,
    )
    return replace(execution, row=row, options=options)


def _demand(
    action: Action, options: ResolvedOptions, environment_id: int, parent: int | None, reserved_for: str | None
) -> str:
    """Returns the column `demand`: what the execution requires of a worker, as text."""
    requirements = Requirements(
        on=options.on,
        environment=environment_id,
        runtime=action.runtime_needed,
        labels=options.labels,
        reserved_for=reserved_for,
        is_child=bool(parent),
        sandboxed=action.sandbox,
    )
    if action.ref == CORE_NOTIFY and not reserved_for:
        requirements = replace(requirements, on=SENDER, runtime=SENDER_RUNTIME)
    text = requirements.encode()
    if len(text) > _LONGEST_REQUIREMENTS:
        raise RefusedError(f"The labels that it asks for are past {_LONGEST_REQUIREMENTS:,} characters in all.")
    return text


def _context_text(context: Parameters) -> str:
    """Returns the context as it is stored. Refuses one that does not fit into environment variables."""
    if not context:
        return "{}"
    refuse_unfit(CONTEXT_PREFIX, context, "context key")
    _, too_large = as_variables(CONTEXT_PREFIX, context)
    if too_large:
        raise RefusedError(f"The context key {too_large[0]!r} is too large for the environment. Use a parameter.")
    return jsontext.dump(context)
