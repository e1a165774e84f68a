"""The verbs that start and cancel executions.

Whatever starts an execution takes two steps. `prepare` makes every check that needs no transaction, and may wait.
`insert` is synchronous, and joins the caller's transaction, so the caller can change its own rows in the same commit:

    execution = await executions.prepare(principal, ExecutionRequest(action="core.noop"))

    def fire(tx: WriteTx) -> None:
        executions.insert(tx, [execution])
        store.set_next_run(tx, ...)

    await database.write(fire)
"""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from attune.common import large_values
from attune.common.errors import NotFoundError, RefusedError, StorageError
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.common.schema.secret_fields import Hidden
from attune.common.schema.subschemas import Path
from attune.config import Settings
from attune.model.authority import Authority
from attune.model.packs.action import SENSOR_PREFIX, Action, PackVersion
from attune.model.packs.confinement import Confinement
from attune.model.packs.parameters import passed_digest
from attune.model.principal import Principal, Right
from attune.model.request import ExecutionRequest, RequestJson
from attune.packs.needs import STACKSTORM
from attune.server.catalog import store as catalog_store
from attune.server.catalog.service import Catalog
from attune.server.catalog.template_context import TemplateContexts
from attune.server.db import topics
from attune.server.db.database import Database
from attune.server.db.transaction import ReadTx, WriteTx
from attune.server.db.wakeups import Wakeups
from attune.server.engine.lifecycle import transitions
from attune.server.engine.records import rendering
from attune.server.engine.records import store as record_store
from attune.server.engine.records.access import parse_key, require_visible
from attune.server.engine.records.service import Records
from attune.server.engine.records.types import RecordReply
from attune.server.engine.submit import insertion, permissions, store
from attune.server.engine.submit.builder import ExecutionBuilder
from attune.server.engine.submit.parameters import CheckedParameters
from attune.server.engine.submit.parsing import parse_request, request_of
from attune.server.engine.submit.turns import Turns
from attune.server.engine.submit.types import (
    NO_ORIGIN,
    EarlierExecution,
    Inserted,
    NewExecution,
    Origin,
    StoredRequest,
)
from attune.server.engine.workflows import listening
from attune.server.keys.service import KeyManager
from attune.telemetry import tracing

_FIRST_LOOK_SECONDS = 0.1

_Builders = dict[tuple[str, str | None], ExecutionBuilder]
"""The builders of one batch, by action and pack digest, so that each action is looked up once."""


class Executions:
    """Starts and cancels executions. `Records` reads them."""

    def __init__(
        self,
        database: Database,
        wakeups: Wakeups,
        records: Records,
        catalog: Catalog,
        template_contexts: TemplateContexts,
        key_manager: KeyManager,
        settings: Settings,
    ) -> None:
        self._database = database
        self._wakeups = wakeups
        self._records = records
        self._catalog = catalog
        self._template_contexts = template_contexts
        self._key_manager = key_manager
        self._settings = settings
        self._turns = Turns(settings.database.max_connections)

    # The two steps

    async def prepare(
        self,
        principal: Principal,
        request: ExecutionRequest,
        origin: Origin = NO_ORIGIN,
        secret_paths: Sequence[Path] = (),
    ) -> NewExecution:
        """Checks a request against the principal's rights and its action, and returns the execution to insert.

        The parameters at `secret_paths` are secret, whatever the action says.
        """
        principal.require(Right.RUN)
        return await self._prepare(principal, request, origin, {}, secret_paths)

    def preparer(self, principal: Principal, origin: Origin) -> Callable[[ExecutionRequest], Awaitable[NewExecution]]:
        """Returns a function that does as `prepare` does, and looks each action up only once."""
        principal.require(Right.RUN)
        builders: _Builders = {}
        return lambda request: self._prepare(principal, request, origin, builders)

    async def find_action(self, principal: Principal, ref: str) -> tuple[PackVersion, Action]:
        principal.require(Right.RUN)
        return await self._catalog.find(principal, ref)

    async def prepare_for(
        self,
        principal: Principal,
        request: ExecutionRequest,
        origin: Origin,
        version: PackVersion,
        action: Action,
        secret_paths: Sequence[Path],
    ) -> NewExecution:
        """Does as `prepare` does, for an action that the caller has looked up, such as a workflow's step function.

        The caller also answers for the version: it checks no right to give a `pack_digest` or a `working_dir`.
        """
        principal.require(Right.RUN)
        permissions.check_request(principal, replace(request, pack_digest=None, working_dir=None))
        builder = await self._builder(principal, origin, version, action)
        return await self._build(principal, request, builder, secret_paths)

    async def prepare_again(
        self,
        principal: Principal,
        stored: StoredRequest,
        changes: RequestJson,
        origin: Origin = NO_ORIGIN,
        pack_digest: str | None = None,
    ) -> NewExecution:
        """Prepares an earlier request, in which each of `changes` replaces one field.

        What its caller left to the action's defaults is left to them again. What was secret stays secret, whatever
        the action now says. With `pack_digest`, it runs that version, for the rights that the request itself takes.
        """
        principal.require(Right.RUN)
        request = parse_request(stored.request.to_json() | changes)
        initiators = principal.initiators | stored.initiators
        principal = replace(principal, initiators=initiators, data_parameters=stored.data_parameters)
        origin = origin._replace(confinement=stored.confinement)
        builders: _Builders = {}
        if pack_digest and not request.pack_digest:
            # An action that has been removed stays removed.
            await self._catalog.find(principal, request.action)
            found = await self._catalog.find(principal, request.action, pack_digest)
            builders[request.action, None] = await self._builder(principal, origin, *found)
        execution = await self._prepare(
            principal, request, origin, builders, [path for path, _ in stored.secret_parameters]
        )
        return replace(execution, inherited_secrets=stored.inherited_secrets)

    def insert(self, tx: WriteTx, executions: Sequence[NewExecution]) -> list[Inserted]:
        """Inserts prepared executions in the caller's transaction. It changes no argument, so it can be tried again.

        Raises `RefusedError` if a parent is ending, or if an idempotency key was used for another request.
        """
        return insertion.insert(tx, self._key_manager, executions)

    def find_earlier(self, tx: WriteTx, execution: NewExecution) -> EarlierExecution | None:
        """Returns the execution that has this one's idempotency key, and locks that key."""
        return insertion.find_earlier(tx, self._key_manager, execution)

    async def require_versions(self, executions: Sequence[NewExecution]) -> None:
        """Raises `NotFoundError` if a pack version has been pruned since `prepare`, which makes an insert fail."""
        for environment_id, digest in {(new.row.environment_id, new.row.pack_digest) for new in executions}:
            if not await self._database.read(catalog_store.has_version, environment_id, digest):
                raise NotFoundError(f"The pack version {digest} has been pruned. Send it again.") from None

    # The verbs of the API. Each `document` is the caller's JSON, which has not been checked yet.

    async def submit(
        self, principal: Principal, document: object, origin: Origin = NO_ORIGIN, wait: float = 0
    ) -> RecordReply:
        """Starts an execution. Returns its record at once, or when it has finished or `wait` seconds have passed."""
        principal.require(Right.RUN)
        with submit_span(principal, origin) as origin:
            execution = await self.prepare(principal, parse_request(document), origin)
            if not wait:
                return (await self._commit_and_render(principal, [execution]))[0]
            (inserted,) = await self._commit([execution])
        return await self._wait_for(principal, inserted, wait)

    async def submit_batch(
        self, principal: Principal, documents: Sequence[object], origin: Origin = NO_ORIGIN
    ) -> list[RecordReply]:
        """Starts an execution for each request, or for none if one of them is refused."""
        principal.require(Right.RUN)
        self._settings.limits.check("batch", len(documents), "The number of requests")
        executions = []
        with submit_span(principal, origin) as origin:
            prepare = self.preparer(principal, origin)
            for index, document in enumerate(documents):
                try:
                    executions.append(await prepare(parse_request(document)))
                except RefusedError as refusal:
                    raise type(refusal)(f"items[{index}]: {refusal}", refusal.status) from None
            return await self._commit_and_render(principal, executions) if executions else []

    async def rerun(
        self,
        principal: Principal,
        key: str,
        origin: Origin = NO_ORIGIN,
        wait: float = 0,
        changes: RequestJson | None = None,
    ) -> RecordReply:
        """Submits an execution's request again, with `changes` as for `prepare_again`."""
        principal.require(Right.RUN)
        with submit_span(principal, origin) as origin:
            stored = await self.stored_request(principal, key)
            origin = origin._replace(rerun_of=stored.execution_id)
            execution = await self.prepare_again(principal, stored, changes or {}, origin)
            if not wait:
                return (await self._commit_and_render(principal, [execution]))[0]
            (inserted,) = await self._commit([execution])
        return await self._wait_for(principal, inserted, wait)

    async def stored_request(self, principal: Principal, key: str) -> StoredRequest:
        principal.require(Right.RUN)

        def read(tx: ReadTx) -> tuple[store.RequestRow, Hidden, list[str]]:
            row = require_visible(principal, key, store.request_row(tx, principal.environment.id, parse_key(key)))
            # Seeing a workflow's step gives no right to use its request, which may hold secrets.
            permissions.refuse_step_function(row.action)
            principal.require_action(row.action)
            secret_parameters = insertion.decrypt_parameters(tx, self._key_manager, row)
            return row, secret_parameters, insertion.decrypt_inherited(tx, self._key_manager, row.sealed_inherited)

        row, secret_parameters, inherited_secrets = await self._database.read(read)
        authority = Authority.from_stored(row.authority)
        return StoredRequest(
            row.id,
            await request_of(row, secret_parameters),
            secret_parameters,
            authority.all_initiators(row.user),
            inherited_secrets,
            Confinement.from_stored(row.confinement) if row.confinement else None,
            authority.data_parameters,
        )

    async def cancel(self, principal: Principal, key: str, wait: float = 0, force: bool = False) -> RecordReply:
        """Cancels an execution, or its latest retry if it has one. One that has finished stays as it is.

        With `force`, a workflow gets no chance to clean up.
        """
        principal.require(Right.RUN)
        row = (await self._records.progress(principal, key)).rows[0]
        if row.action.startswith(SENSOR_PREFIX):
            raise RefusedError(
                f"Execution {row.id} is a sensor's, and would only start again. Disable the rules that listen to it,"
                f" or use `attune sensor restart {row.action.removeprefix(SENSOR_PREFIX)}`.",
                409,
            )
        if principal.allow:
            principal.require_right_to_cancel(await self._database.read(store.user_of, row.id))
        cancelled_id = await self._database.write(transitions.cancel, row.id, principal.user, force=force)
        return await self._records.get(principal, str(cancelled_id), wait)

    async def _prepare(
        self,
        principal: Principal,
        request: ExecutionRequest,
        origin: Origin,
        builders: _Builders,
        known_secrets: Sequence[Path] = (),
    ) -> NewExecution:
        permissions.refuse_step_function(request.action)
        permissions.check_request(principal, request)
        if origin.operation:
            permissions.require_right_to_choose(principal, "to run it on all workers")
        target = request.action, request.pack_digest
        if target not in builders:
            version, action = await self._catalog.find(principal, *target)
            if request.pack_digest and not principal.may_run_any_code:
                sent = await self._database.read(catalog_store.actions, principal.environment.id, version.digest)
                permissions.require_only_scripts(sent.values())
            builders[target] = await self._builder(principal, origin, version, action)
        if request.pack_digest:
            listening.require_right_to_send(principal, builders[target].action)
        return await self._build(principal, request, builders[target], known_secrets)

    async def _build(
        self, principal: Principal, request: ExecutionRequest, builder: ExecutionBuilder, known_secrets: Sequence[Path]
    ) -> NewExecution:
        passed = request.parameters
        # A rule, a form or a workflow's task may give its parameters parsed, however large or deep they are.
        if isinstance(passed, dict) and passed:
            text = jsontext.dump(passed)
            if large_values.is_large(text):
                passed = RawJson(text)
                request = replace(request, parameters=passed)
            else:
                jsontext.check_depth(text, self._settings.limits.depth, "The request")
        if isinstance(passed, dict) and not builder.action.templated and builder.parameters.is_quick(passed):
            parameters = builder.parameters.check(passed, known_secrets)
        else:
            parameters = await self._check_slow_parameters(principal, request, builder, known_secrets)
        digest = None
        if request.idempotency_key and large_values.is_large(parameters.shown_text):
            digest = await large_values.in_a_process(passed_digest, parameters.shown_text, parameters.defaulted)
        return builder.build(request, parameters, digest)

    async def _builder(
        self, principal: Principal, origin: Origin, version: PackVersion, action: Action
    ) -> ExecutionBuilder:
        if version.pack.dialect == STACKSTORM:
            action = await self._catalog.under_policies(principal, version, action, is_step=origin.step is not None)
        builder = ExecutionBuilder(principal, origin, version, action, self._settings)
        if not origin.has_workflows_config and (problem := await self._catalog.config_problem(principal, version)):
            raise RefusedError(problem)
        return builder

    async def _check_slow_parameters(
        self, principal: Principal, request: ExecutionRequest, builder: ExecutionBuilder, known_secrets: Sequence[Path]
    ) -> CheckedParameters:
        """Renders templates, matches patterns that may be slow, or checks large parameters, off the event loop."""
        action, checker, passed = builder.action, builder.parameters, request.parameters
        if isinstance(passed, RawJson):
            checker.refuse_if_plainly_too_large(passed.text)
        async with self._turns.take(principal, action.ref):
            if action.templated:
                finish = partial(checker.check_rendered, known_secrets=known_secrets)
                pack = builder.version.pack
                return await self._database.read(
                    self._template_contexts.fill, principal, pack, action, request, known_secrets, finish
                )
            if isinstance(passed, RawJson):
                return await self._turns.in_thread(checker.check_large, passed.text, known_secrets)
            rendered = await self._turns.in_thread(checker.validate_under_time_limit, passed, known_secrets)
        return checker.check_rendered(rendered, known_secrets)

    async def _commit(self, executions: list[NewExecution]) -> list[Inserted]:
        try:
            return await self._database.write_batched(self._insert_batches, executions)
        except StorageError:
            await self.require_versions(executions)
            raise

    def _insert_batches(self, tx: WriteTx, batches: list[list[NewExecution]]) -> list[list[Inserted]]:
        """Inserts the executions of all the callers who wait for this commit together, which saves statements."""
        inserted = iter(self.insert(tx, list(chain(*batches))))
        return [list(islice(inserted, len(batch))) for batch in batches]

    async def _commit_and_render(self, principal: Principal, executions: list[NewExecution]) -> list[RecordReply]:
        """Commits the executions, and returns their records as of that moment. New ones need not be read back."""
        limit_keys = [execution.row.limit_key for execution in executions]
        capacity = await self._database.read(record_store.capacity, limit_keys)
        inserted = await self._commit(executions)
        ids_to_read = [execution_id for execution_id, pending_since in inserted if not pending_since]
        records_read = await self._records.by_ids(principal, ids_to_read) if ids_to_read else {}
        return [
            rendering.render_new(
                execution.row, execution_id, pending_since, principal.environment, capacity, execution.pack_version
            )
            if pending_since
            else records_read[execution_id]
            for execution, (execution_id, pending_since) in zip(executions, inserted, strict=True)
        ]

    async def _wait_for(self, principal: Principal, inserted: Inserted, seconds: float) -> RecordReply:
        deadline = time.monotonic() + seconds
        if inserted.pending_since:
            # A read now would only slow the execution down. If it has ended already, only this short wait is lost.
            with self._wakeups.listen(topics.end_of(inserted.id)) as waiter:
                await waiter.wait(min(seconds, _FIRST_LOOK_SECONDS))
            if record := await self._records.just_ended(principal, inserted.id):
                return record
        return await self._records.get(principal, str(inserted.id), max(deadline - time.monotonic(), 0))


@contextmanager
def submit_span(principal: Principal, origin: Origin) -> Iterator[Origin]:
    """Records the block as a span, if tracing is on. Executions with the origin that it yields lie below that span."""
    if not tracing.is_on():
        yield origin
        return
    attributes = {"attune.user": principal.user, "attune.environment": principal.environment.name}
    span = tracing.Span("submit", origin.traceparent, time.time_ns(), attributes, "SERVER")
    failure = None
    try:
        yield origin._replace(traceparent=span.traceparent)
    except Exception as error:
        failure = type(error).__name__
        raise
    finally:
        span.end(time.time_ns(), failure=failure)
