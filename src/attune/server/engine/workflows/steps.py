"""Turns a workflow's request for a step into an execution, if the workflow and its caller may ask for that."""

from dataclasses import replace
from typing import NamedTuple

from attune.common.errors import ForbiddenError, NotFoundError, RefusedError, shorten
from attune.common.formats.raw_json import RawJson
from attune.guest.workflow.protocol import AskedEntry, TaskDetails
from attune.model.authority import Authority
from attune.model.limits import Limits
from attune.model.packs.action import STEP_SEPARATOR, Action, PackVersion
from attune.model.packs.confinement import Confinement
from attune.model.packs.notify import CORE_NOTIFY
from attune.model.principal import Principal
from attune.model.request import ExecutionRequest, RequestJson, given_from_stored
from attune.model.workers.worker import REMOTE_PREFIX
from attune.model.workers.workflow_protocol import TASKS_CONVENTION
from attune.server.catalog.versions import PackVersions
from attune.server.engine.submit.parsing import parse_request
from attune.server.engine.submit.permissions import CodeFromDataError
from attune.server.engine.submit.reservation import Reservation
from attune.server.engine.submit.service import Executions
from attune.server.engine.submit.types import NewExecution, Origin
from attune.server.engine.workflows import listening
from attune.server.engine.workflows.rights import WorkflowRights
from attune.server.engine.workflows.step_parameters import StepParameterReader
from attune.server.engine.workflows.types import WorkflowState
from attune.server.environments.service import Environments
from attune.server.tokens.service import Tokens
from attune.telemetry import tracing

_INHERITED_BY_STEP_FUNCTIONS = ("working_dir", "privileged", "keep_processes")
_REFUSED_OPTIONS = {
    "pack_digest": "a step in its workflow's pack has the workflow's version, and any other the installed one",
    "idempotency_key": "no step starts twice anyway",
}


class Parent(NamedTuple):
    """The workflow that asks for steps, with all that the steps of one call have in common."""

    state: WorkflowState
    definition: Action
    given: RequestJson
    """The options of the workflow's own request."""
    principal: Principal
    rights: WorkflowRights

    @property
    def has_tasks(self) -> bool:
        """Whether it is in StackStorm's format, so that Attune's own driver makes its calls, and not a pack's code."""
        return self.definition.convention == TASKS_CONVENTION


class StepPreparer:
    """Prepares the steps of workflows."""

    def __init__(
        self, environments: Environments, versions: PackVersions, tokens: Tokens, executions: Executions, limits: Limits
    ) -> None:
        self._environments = environments
        self._versions = versions
        self._tokens = tokens
        self._executions = executions
        self._depth = limits.depth

    async def parent(self, state: WorkflowState) -> Parent:
        found = await self._versions.action(state.environment_id, state.pack_digest, state.action)
        assert found is not None
        given, _ = given_from_stored(state.given)
        principal = await self._principal_of(state)
        rights = await self._rights_of(state, found[1], principal, is_snapshot="pack_digest" in given)
        return Parent(state, found[1], given, principal, rights)

    async def prepare(self, parent: Parent, entry: AskedEntry, reservation: Reservation | None) -> NewExecution:
        """Prepares the step for a new entry of a call. Raises `RefusedError` if the workflow may not start it."""
        state, workflow, given, principal, rights = parent
        request = _parse(entry.get("details", {}), workflow)
        if given.get("trace") and request.trace is None:
            request = replace(request, trace=True)
        rights.require_valid_caller()
        rights.require_options(request)
        if request.action.startswith(workflow.ref + STEP_SEPARATOR):
            request = replace(request, **{name: given[name] for name in _INHERITED_BY_STEP_FUNCTIONS if name in given})
        else:
            rights.require_action(request.action)

        version, action = await self.find(parent, request.action)
        is_in_own_pack = _is_in_pack_of(workflow, request.action)
        if is_in_own_pack:
            # This tells a nested workflow that it is not installed either.
            request = replace(request, pack_digest=given.get("pack_digest"))
            if rights.is_sent and rights.caller:
                listening.require_right_to_send(rights.caller, action)
        task = entry.get("task") if parent.has_tasks else None
        if "parameters_json" in entry:
            request = replace(request, parameters=RawJson(entry["parameters_json"]))
        if task or action.code_parameters:
            reader = await self._parameter_reader(parent, action, task)
            request, data_parameters = await reader.read(request)
            principal = replace(principal, data_parameters=data_parameters)

        origin = Origin(
            parent=state.id,
            step=entry["position"],
            step_of=(*(state.step_of or "").split(), workflow.ref),
            confinement=_confinement_of(state, workflow, entry.get("is_sandboxed", False)),
            has_workflows_config=is_in_own_pack,
            traceparent=tracing.valid(entry.get("traceparent")),
            reservation=reservation if state.reserved_for else None,
        )
        secret_paths = entry.get("secret_paths", [])
        try:
            execution = await self._executions.prepare_for(principal, request, origin, version, action, secret_paths)
        except CodeFromDataError as refusal:
            # No right of its caller's would let a task's data become code.
            remedy = "" if task and rights.caller_may_run_any_code else f" {rights.remedy}"
            raise ForbiddenError(f"{refusal}{remedy}") from None
        return replace(execution, inherited_secrets=entry.get("secrets", []))

    async def find(self, parent: Parent, ref: str) -> tuple[PackVersion, Action]:
        """Returns a step's action: in the workflow's version if it is in the same pack, and else the installed one."""
        if _is_in_pack_of(parent.definition, ref):
            return await self._find_in_own_pack(parent.state, ref)
        return await self._executions.find_action(parent.principal, ref)

    async def _principal_of(self, state: WorkflowState) -> Principal:
        """Returns the principal that asks for the steps that `WorkflowRights` permits.

        Its grant is not stored with them: their own tokens get the rights of the workflow's caller.
        """
        authority = Authority.from_stored(state.authority)
        return Principal(
            kind=authority.kind,
            user=state.user,
            environment=await self._environments.with_id(state.environment_id),
            role="operator",
            grants=("code",),
            token_id=authority.token_id,
            depth=authority.depth + 1,
            chain=authority.chain,
            initiators=authority.initiators,
            is_kept_from_code=authority.is_kept_from_code,
        )

    async def _rights_of(
        self, state: WorkflowState, workflow: Action, principal: Principal, is_snapshot: bool
    ) -> WorkflowRights:
        assert workflow.workflow is not None
        authority = Authority.from_stored(state.authority)
        return WorkflowRights(
            options=workflow.workflow,
            caller=await self._tokens.caller_of(authority, state.user, principal.environment),
            # A rule's script is by the rule's author, who could have installed it.
            is_sent=is_snapshot and authority.kind != "rule",
            is_remote=state.incarnation.startswith(REMOTE_PREFIX) and not workflow.starts_code,
        )

    async def _parameter_reader(self, parent: Parent, action: Action, task: TaskDetails | None) -> StepParameterReader:
        state, workflow, _, principal, rights = parent
        own_request = None
        if workflow.code_parameters and not task:
            own_request = (await self._executions.stored_request(principal, str(state.id))).request
        return StepParameterReader(action, task, state, rights, self._depth, own_request, workflow.code_parameters)

    async def _find_in_own_pack(self, state: WorkflowState, ref: str) -> tuple[PackVersion, Action]:
        if found := await self._versions.action(state.environment_id, state.pack_digest, ref):
            return found
        if STEP_SEPARATOR in ref:
            raise NotFoundError(
                f"{shorten(ref)} is no step function. Define it at the top level of the workflow's file."
            )
        raise NotFoundError(f"The workflow's version of the pack has no action {shorten(ref)!r}.")


def _is_in_pack_of(workflow: Action, ref: str) -> bool:
    # No pack's code may run as core.notify, which gets the notifiers' URLs.
    return ref.startswith(f"{workflow.pack}.") and ref != CORE_NOTIFY


def _parse(fields: RequestJson, workflow: Action) -> ExecutionRequest:
    for name, reason in _REFUSED_OPTIONS.items():
        if fields.get(name):
            raise RefusedError(f"A step takes no `{name}`, since {reason}.")
    request = parse_request(fields)
    is_short_for_a_step_function = request.action.startswith(STEP_SEPARATOR)
    return replace(request, action=workflow.ref + request.action) if is_short_for_a_step_function else request


def _confinement_of(state: WorkflowState, workflow: Action, worker_requires_sandbox: bool) -> Confinement | None:
    """Returns what confines a workflow's steps, or None if the workflow itself runs on the host."""
    if state.confinement:
        workflow = Confinement.from_stored(state.confinement).applied_to(workflow)
    if workflow.sandbox or workflow.image or worker_requires_sandbox:
        return Confinement(workflow.network, workflow.mounts)
    return None
