"""Collects one execution's artifacts (logs, messages, result and files) in the spool, and has them stored."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

from attune.common.background import threads
from attune.common.background.tasks import wait_despite_cancel
from attune.common.errors import StorageError
from attune.common.large_values import MOST_BYTES_IN_PLACE
from attune.crypto import sealed_files
from attune.guest.files import write_private
from attune.guest.removal import remove_tree
from attune.home.pending_outcomes import PendingOutcome
from attune.home.spool_files import SpooledFile
from attune.model.execution import LATE_OUTCOME, RESULT, STDERR, STDOUT, TRACE
from attune.model.limits import Limits
from attune.model.outcome import Outcome
from attune.model.workers import lost_output
from attune.model.workers.worker import Assignment
from attune.model.workers.workflow_protocol import WorkflowRun
from attune.worker.link import Link
from attune.worker.output.attachments import AttachmentCollector
from attune.worker.output.logs import Log
from attune.worker.output.messages import Messages
from attune.worker.output.output_secrets import OutputSecrets
from attune.worker.output.reporter import Reporter

log = logging.getLogger(__name__)

_RESERVED_NAMES = (STDOUT, STDERR, RESULT, LATE_OUTCOME)
_NO_EARLIER_RUN = WorkflowRun(0, {}, [])
# An outcome that takes longer than this to store is also saved on the worker's disk.
_SAVE_OUTCOME_AFTER_SECONDS = 0.25


class ArtifactManager:
    """The `Output` that a runtime writes to. `finish` then stores everything, with the outcome last."""

    def __init__(self, assignment: Assignment, folder: str, link: Link, limits: Limits, secrets: OutputSecrets) -> None:
        self._assignment = assignment
        self._folder = folder
        self._limits = limits
        self._secrets = secrets
        self._has_folder = False
        _, log_sizes, earlier_messages, _ = assignment.run or _NO_EARLIER_RUN
        self.stdout_log = Log(STDOUT, self._ensure_folder, limits, secrets, log_sizes.get(STDOUT, 0))
        self.stderr_log = Log(STDERR, self._ensure_folder, limits, secrets, log_sizes.get(STDERR, 0))
        self._logs = [self.stdout_log, self.stderr_log]
        self._messages = Messages(secrets, earlier_messages)
        self._files: dict[str, SpooledFile] = {}
        self._reporter = Reporter(assignment, link, self._logs, self._messages)
        # The latest saving of the outcome on the worker's disk. It gives the file's path, unless it has failed.
        self._saving: asyncio.Future[Path | None] | None = None

    @property
    def output_size(self) -> int:
        """The bytes of stdout and stderr so far, plus one for each message."""
        return sum(stream.written_size for stream in self._logs) + len(self._messages.kept)

    def stdout(self, data: bytes) -> None:
        self.stdout_log.write(data)
        self._reporter.schedule_live_report()

    def stderr(self, data: bytes) -> None:
        self.stderr_log.write(data)
        self._reporter.schedule_live_report()

    def message(self, text: str) -> None:
        self._messages.add(text)
        self._reporter.schedule_live_report()

    def masked(self, text: str) -> str:
        return self._secrets.masker.text(text)

    async def attach_files(self, files_dir: str, may_still_change: bool) -> str | None:
        """Moves the action's files into the spool. Returns why the execution must fail, if they are past a limit."""
        reserved_names = (*_RESERVED_NAMES, TRACE) if self._assignment.options.trace else _RESERVED_NAMES
        collector = AttachmentCollector(
            files_dir, self._ensure_folder(), self._limits, self._secrets, reserved_names, may_still_change
        )
        attachments = await asyncio.to_thread(collector.collect)
        self._files = attachments.files
        for text in attachments.messages:
            self.message(text)
        return attachments.error

    def attach_trace(self, data: bytes) -> None:
        try:
            self._files[TRACE] = self._write_to_spool(TRACE, data)
        except OSError as error:
            self.message(f"{TRACE} could not be kept: {error}")

    async def finish(self, outcome: Outcome, worker_dir: Path, wait_for_batch: Callable[[], Awaitable[None]]) -> None:
        """Stores the remaining artifacts and then the outcome, so that a finished record has all of its files.

        If that takes long, the outcome is also saved in `worker_dir`, in case the worker dies before it is stored.
        `wait_for_batch` comes just before the final report, so that a batch can be committed as soon as it is full.
        """
        self._end_output()
        loop = asyncio.get_running_loop()
        save_timer = loop.call_later(_SAVE_OUTCOME_AFTER_SECONDS, self._start_saving, outcome, worker_dir)
        try:
            await self._store(outcome, wait_for_batch)
            save_timer.cancel()
            if saved_path := await self._wait_for_saving():
                with suppress(OSError):
                    saved_path.unlink()
        except asyncio.CancelledError:
            save_timer.cancel()
            # Two threads must not write the same file.
            await self._wait_for_saving()
            self._start_saving(outcome, worker_dir)
            await self._wait_for_saving()
            raise
        finally:
            save_timer.cancel()
            for stream in self._logs:
                stream.close()

    def _end_output(self) -> None:
        self._reporter.stop_streaming()
        for stream in self._logs:
            gap_message = stream.end()
            if gap_message:
                self._messages.add(gap_message)
        self._messages.end()

    async def _store(self, outcome: Outcome, wait_for_batch: Callable[[], Awaitable[None]]) -> None:
        await self._reporter.wait_for_live_report()
        try:
            await self._store_artifacts(outcome)
            await wait_for_batch()
            if outcome.result and len(outcome.result) > MOST_BYTES_IN_PLACE:
                await asyncio.to_thread(self._copy_result_to_spool, outcome.result)
                storable = await threads.compute(self._secrets.storable_outcome, outcome)
            else:
                storable = self._secrets.storable_outcome(outcome)
                if outcome.result is not None:
                    _call_once_under_way(self._copy_result_to_spool, outcome.result)
            await self._reporter.send_final_report(storable)
        except StorageError as error:
            # The database may still accept the status and the error, which matter most.
            outcome.fail(lost_output.not_in_the_database(self._folder, error), "database")
            self._fail_if_a_log_was_lost(outcome)
            if outcome.result is not None and (disk_error := self._copy_result_to_spool(outcome.result)):
                outcome.fail(lost_output.not_on_disk(self._folder, disk_error), "io")
            outcome.result = None
            await self._reporter.send_outcome_alone(self._secrets.storable_outcome(outcome))

    async def _store_artifacts(self, outcome: Outcome) -> None:
        """Stores what does not fit into the final report. An error of the worker's disk fails the execution."""
        try:
            await self._reporter.send_log_backlog()
            await self._reporter.send_files(self._files.values())
        except OSError as error:
            outcome.fail(lost_output.not_on_disk(self._folder, error), "io")
        else:
            self._fail_if_a_log_was_lost(outcome)

    def _copy_result_to_spool(self, result: str) -> OSError | None:
        """Writes `result.json`, and returns the error if that fails. The final report holds the result too."""
        try:
            self._write_to_spool(RESULT, result.encode())
        except OSError as error:
            log.warning("%s could not be written to %s: %s", RESULT, self._folder, error)
            return error
        return None

    def _fail_if_a_log_was_lost(self, outcome: Outcome) -> None:
        """Adds to the outcome's error that a log could not be kept on the disk, unless the error says so already."""
        disk_error = self.stdout_log.disk_error or self.stderr_log.disk_error
        if disk_error:
            error = lost_output.not_on_disk(self._folder, disk_error)
            if error not in (outcome.error or ""):
                outcome.fail(error, "io")

    def _start_saving(self, outcome: Outcome, worker_dir: Path) -> None:
        """Has a thread save what is still to be stored at this moment."""
        if self._assignment.run:
            # A workflow's outcome need not outlast its worker, since a replay arrives at it again.
            return
        # The thread gets copies, since `_store` may go on meanwhile.
        outcome = replace(outcome)
        self._fail_if_a_log_was_lost(outcome)
        is_sealed = self._secrets.key is not None
        unsent_logs = [
            SpooledFile(stream.name, f"{self._folder}/{stream.name}", is_sealed, resume_at=stream.resume_at)
            for stream in self._logs
            if stream.unsent_size
        ]
        pending = PendingOutcome(
            id=self._assignment.id,
            uuid=self._assignment.uuid,
            outcome=outcome,
            messages=list(self._messages.kept),
            is_sealed=is_sealed,
            files=[*unsent_logs, *self._files.values()],
        )
        self._saving = threads.compute(self._seal_and_save, pending, worker_dir)

    def _seal_and_save(self, pending: PendingOutcome, worker_dir: Path) -> Path | None:
        try:
            return replace(pending, outcome=self._secrets.storable_outcome(pending.outcome)).save(worker_dir)
        except OSError as error:
            log.warning("The outcome of execution %d is only in this worker's memory: %s", pending.id, error)
            return None

    async def _wait_for_saving(self) -> Path | None:
        """Returns the path of the saved outcome, if there is one, once no thread is writing it."""
        return await wait_despite_cancel(self._saving) if self._saving else None

    def _write_to_spool(self, name: str, data: bytes) -> SpooledFile:
        path = f"{self._ensure_folder()}/{name}"
        key = self._secrets.key
        if key:
            sealed_files.seal(key, name, BytesIO(data), len(data), path)
        else:
            write_private(path, data)
        return SpooledFile(name, path, is_sealed=key is not None)

    def _ensure_folder(self) -> str:
        """Returns the execution's folder in the spool. It is created at first use, so a silent action gets none."""
        if not self._has_folder:
            try:
                os.mkdir(self._folder, 0o700)
            except (FileExistsError, FileNotFoundError):
                # Either its parent was deleted, or a folder of this ID is left from a database that was replaced.
                remove_tree(self._folder)
                os.makedirs(self._folder, 0o700)
            self._has_folder = True
        return self._folder


def _call_once_under_way(work: Callable[[str], object], argument: str) -> None:
    """Does some work while the report that is sent next is being committed, when a processor would be idle.

    The link passes that report on in the next turn of the event loop, so this waits for the turn after that.
    """
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, work, argument)
