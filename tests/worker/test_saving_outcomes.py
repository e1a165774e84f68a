"""An outcome that is slow to store is saved on the worker's disk by a thread, and only until it is stored."""

import asyncio
import json
import threading
from base64 import b64decode, b64encode

import pytest

from attune.common.errors import CorruptDataError
from attune.crypto.sealing import DataKey
from attune.home import pending_outcomes
from attune.home.pending_outcomes import PendingOutcome
from attune.model.limits import Limits
from attune.model.outcome import Outcome
from attune.model.packs.action import Action
from attune.model.request import ResolvedOptions
from attune.model.workers.parameter_text import ParameterText
from attune.model.workers.worker import Assignment
from attune.worker.output import artifacts
from attune.worker.output.output_secrets import OutputSecrets

KEY = DataKey("uuid", bytes(32))
RESULT = json.dumps(list(range(200_000)))
ASSIGNMENT = Assignment(
    id=1,
    uuid=KEY.uuid,
    user="ann",
    action=Action(pack="demo", name="a", runner_type="shell", parameters={}),
    pack_digest="sha256:0",
    parameters=ParameterText("{}"),
    context={},
    config={},
    options=ResolvedOptions(timeout=60),
    fenced=False,
    data_key=KEY.key,
)


class Finishing:
    """An execution whose report waits until `may_store`, and whose saving waits until `may_save`."""

    def __init__(self, folder, monkeypatch):
        self.is_reporting, self.may_store, self.is_stored = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.is_saving, self.may_save, self.is_saved = threading.Event(), threading.Event(), threading.Event()
        save = PendingOutcome.save

        def save_slowly(pending, directory):
            assert threading.current_thread() is not threading.main_thread()
            self.is_saving.set()
            assert self.may_save.wait(30)
            path = save(pending, directory)
            self.is_saved.set()
            return path

        monkeypatch.setattr(PendingOutcome, "save", save_slowly)
        secrets = OutputSecrets.for_assignment(ASSIGNMENT)
        manager = artifacts.ArtifactManager(ASSIGNMENT, str(folder / "spool"), self, Limits(), secrets)
        outcome = Outcome(return_code=0, duration_ms=1, result=RESULT)
        self.task = asyncio.create_task(manager.finish(outcome, folder, lambda: asyncio.sleep(0)))

    async def report(self, report):
        self.is_reporting.set()
        await self.may_store.wait()
        self.is_stored.set()
        return True

    async def cancel(self):
        self.task.cancel()
        await asyncio.sleep(0)


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_an_outcome_that_is_stored_while_it_is_being_saved_leaves_no_file(tmp_path, monkeypatch, is_cancelled):
    async def finish():
        finishing = Finishing(tmp_path, monkeypatch)
        assert await asyncio.to_thread(finishing.is_saving.wait, 30)
        finishing.may_store.set()
        await finishing.is_stored.wait()
        if is_cancelled:
            await finishing.cancel()
        finishing.may_save.set()
        await finishing.task
        assert finishing.is_saved.is_set()

    monkeypatch.setattr(artifacts, "_SAVE_OUTCOME_AFTER_SECONDS", 0)
    asyncio.run(finish())
    assert list(tmp_path.glob("outcome-*")) == []


@pytest.mark.parametrize("save_after", [0, 600], ids=["while it is being saved", "before that"])
def test_an_outcome_is_saved_before_a_cancel_takes_effect_however_often_that_comes(tmp_path, monkeypatch, save_after):
    async def finish():
        finishing = Finishing(tmp_path, monkeypatch)
        await finishing.is_reporting.wait()
        await finishing.cancel()
        assert await asyncio.to_thread(finishing.is_saving.wait, 30)
        await finishing.cancel()
        finishing.may_save.set()
        with pytest.raises(asyncio.CancelledError):
            await finishing.task
        (path,) = pending_outcomes.saved_in(tmp_path)
        return json.loads(path.read_text())["outcome"]["result"]

    monkeypatch.setattr(artifacts, "_SAVE_OUTCOME_AFTER_SECONDS", save_after)
    assert KEY.open_text("result", asyncio.run(finish())) == RESULT


def test_a_long_result_is_saved_with_all_its_escapes(tmp_path):
    outcome = Outcome(result=json.dumps(['"é\\😀'] * 50_000, ensure_ascii=False))
    pending = PendingOutcome(id=1, uuid="uuid", outcome=outcome, messages=[], is_sealed=False, files=[])
    assert json.loads(pending.save(tmp_path).read_text())["outcome"]["result"] == outcome.result


def test_a_long_sealed_text_is_one_run_of_base64_and_damage_to_it_is_noticed():
    sealed = KEY.seal_text("result", RESULT)
    assert sealed == "!" + b64encode(b64decode(sealed[1:], validate=True)).decode()
    with pytest.raises(CorruptDataError, match="changed or cut short"):
        KEY.open_text("result", sealed[:1000] + sealed[1001:])
