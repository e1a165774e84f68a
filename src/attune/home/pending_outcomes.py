"""Outcomes that a worker could not deliver yet, saved in its directory.

If the worker dies, the process that finds it dead delivers them. That process may be of a newer release, so the keys
of the saved file must not change.
"""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, TypedDict

from attune.common.clock import now, timestamp
from attune.common.errors import RefusedError, StorageError
from attune.common.formats import raw_json
from attune.guest.files import write_private
from attune.home.spool_files import ResumePoint, SpooledFile
from attune.model.outcome import Outcome, Report
from attune.model.workers import lost_output
from attune.model.workers.outcome_codec import OutcomeJson, outcome_from_json, outcome_to_json

log = logging.getLogger(__name__)

SendReport = Callable[[Report], Awaitable[object]]


@dataclass(frozen=True, kw_only=True)
class PendingOutcome:
    """Everything that is still to be stored of one finished execution. Its texts are already masked and encrypted."""

    id: int
    uuid: str
    outcome: Outcome
    messages: list[dict[str, str]]
    is_sealed: bool
    """Whether all of the execution's artifacts are encrypted. A file that holds a secret is encrypted either way."""
    files: list[SpooledFile]
    """The logs and attached files that the store lacks, in whole or in part."""

    def save(self, directory: Path) -> Path:
        """Writes the outcome's file atomically, and returns its path."""
        path = directory / f"outcome-{self.id}.json"
        partial = f"{path}.partial"
        document = _to_json(self)
        result = self.outcome.result and raw_json.of_string(self.outcome.result)
        text = raw_json.dump({**document, "outcome": {**document["outcome"], "result": result}})
        write_private(partial, text.encode())
        os.rename(partial, path)
        return path


class _PendingOutcomeJson(TypedDict):
    """The content of a file `outcome-ID.json`."""

    id: int
    uuid: str
    outcome: OutcomeJson
    messages: list[dict[str, str]]
    sealed: bool
    files: dict[str, tuple[str, tuple[int, int]]]
    """Maps each name to `[path, [position, offset]]`."""
    secret_files: NotRequired[dict[str, bool]]
    """Maps the name of each file that holds a secret to whether it is encrypted."""


def _to_json(pending: PendingOutcome) -> _PendingOutcomeJson:
    return {
        "id": pending.id,
        "uuid": pending.uuid,
        "outcome": outcome_to_json(pending.outcome),
        "messages": pending.messages,
        "sealed": pending.is_sealed,
        "files": {file.name: (file.path, (file.resume_at.position, file.resume_at.offset)) for file in pending.files},
        "secret_files": {file.name: file.is_sealed for file in pending.files if file.holds_secret},
    }


def _from_json(document: _PendingOutcomeJson) -> PendingOutcome:
    secret_files = document.get("secret_files", {})
    files = [
        SpooledFile(
            name=name,
            path=path,
            is_sealed=secret_files.get(name, document["sealed"]),
            holds_secret=name in secret_files,
            resume_at=ResumePoint(position=position, offset=offset),
        )
        for name, (path, (position, offset)) in document["files"].items()
    ]
    return PendingOutcome(
        id=document["id"],
        uuid=document["uuid"],
        outcome=outcome_from_json(document["outcome"]),
        messages=document["messages"],
        is_sealed=document["sealed"],
        files=files,
    )


def saved_in(directory: Path) -> list[Path]:
    """Returns the files of the outcomes that are saved in a worker's directory."""
    return sorted(directory.glob("outcome-*.json"))


async def deliver_all(directory: Path, send: SendReport) -> None:
    """Delivers each outcome that is saved in a dead worker's directory, after its logs and files."""
    for path in saved_in(directory):
        try:
            await _deliver(_from_json(json.loads(path.read_bytes())), send)
        except (FileNotFoundError, ValueError) as error:
            # Another process has delivered it, or the machine lost power before the file reached the disk.
            facts = {"execution_id": int(path.stem.removeprefix("outcome-"))}
            log.warning("The outcome in %s could not be read: %s", path, error, extra={"facts": facts})


async def _deliver(pending: PendingOutcome, send: SendReport) -> None:
    """Sends the files and then the outcome. A file that cannot be stored becomes a message on the record."""
    messages = list(pending.messages)
    for file in pending.files:
        segments = file.segments()
        try:
            while segment := await asyncio.to_thread(next, segments, None):
                await send(Report(pending.id, pending.uuid, [segment]))
        except (OSError, RefusedError, StorageError) as error:
            messages.append({"time": timestamp(now()), "text": lost_output.not_delivered(file.name, file.path, error)})
    await send(Report(pending.id, pending.uuid, messages=messages, outcome=pending.outcome))
