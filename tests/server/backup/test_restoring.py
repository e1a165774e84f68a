"""What a restore refuses, what it leaves after a kill, and what it makes of work that was unfinished."""

import bz2
import gzip
import lzma
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from attune.common.errors import RefusedError
from attune.model.outcome import Outcome, Report, Segment
from attune.model.secret import Scope
from attune.server.backup import archive
from attune.server.broker import store as broker_store
from attune.server.outbox import store as outbox_store
from attune.server.pause import store as pause_store
from support import migrated
from support.automation import Automation
from support.backups import back_up, files_in, restore, rows_in, settings_of, unobserved
from support.product import variables
from support.searching import found, index, skip_to_block
from support.store import Store

KEY = "a key for tests"
KILLED_RESTORE = """
import os, signal, sys
from pathlib import Path
from attune import config
from attune.server.backup import restoring, main_key

stage, path = sys.argv[1:]
def kill_at(now, done=1, total=1):
    if now == stage and done == total - 1:
        os.kill(os.getpid(), signal.SIGKILL)
main_key.KeyInstaller.after_commit = lambda _: kill_at("after the commit", 0)
restoring.restore(config.load(), Path(path), None, kill_at)
"""


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """A backup with its key, a secret, and one record whose log has 40 segments in `artifacts.store`."""
    home = tmp_path_factory.mktemp("source")
    migrated.write_sqlite_database(home / "attune.db")
    url = f"file://{home}/store"
    with closing(Store(home, None, artifacts__store=url)) as store:
        store.run(store.services.secrets.set(store.principal, Scope("system", ""), "token", "the secret"))
        number = store.submit()
        store.register("w"), store.place(), store.start("w")
        segments = [Segment("stdout.log", offset, b"x") for offset in range(40)]
        report = Report(number, store.record(number)["uuid"], segments, outcome=Outcome(return_code=0, duration_ms=1))
        store.run(store.services.reports.take("w", report))
    back_up(settings_of(home, artifacts__store=url), home / "backup", with_key=True)
    return home / "backup"


def test_a_cut_or_altered_backup_is_refused_before_anything_is_made(backup, tmp_path):
    whole, target = backup.read_bytes(), settings_of(tmp_path / "home")
    places = [0, 100, *range(4096, len(whole), 50_000), *range(len(whole) - 600, len(whole), 13), len(whole) - 1]
    cut = [whole[:place] for place in places]
    altered = [whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in places]
    for content in *cut, *altered, whole + b"\n", whole[1:], whole[:4096] + whole[8192:]:
        (tmp_path / "copy").write_bytes(content)
        with pytest.raises(RefusedError, match="is cut short" if content in cut else "is damaged|is cut short"):
            restore(target, tmp_path / "copy")
    assert not target.home.exists()


def test_what_is_not_a_plain_file_of_a_backup_is_refused_with_the_cause(backup, tmp_path):
    causes = {tmp_path: "is a folder", Path("-"): "from a pipe", tmp_path / "pipe": "from a pipe"}
    os.mkfifo(tmp_path / "pipe")
    for program, module in {"gzip": gzip, "bzip2": bz2, "xz": lzma}.items():
        (tmp_path / program).write_bytes(module.compress(backup.read_bytes()))
        causes[tmp_path / program] = f"is compressed with {program}"
    for path, cause in causes.items():
        with pytest.raises(RefusedError, match=cause):
            restore(settings_of(tmp_path / "home"), path)


def test_a_backup_of_a_damaged_database_is_refused_and_leaves_the_target_empty(backup, tmp_path):
    shutil.copy(backup.with_name("attune.db"), database := tmp_path / "attune.db")
    with closing(sqlite3.connect(database)) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'action'")
    with database.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    back_up(settings_of(tmp_path, artifacts__store=f"file://{backup.parent}/store"), tmp_path / "damaged")
    target = settings_of(tmp_path / "home")
    with pytest.raises(RefusedError, match="was already damaged"):
        restore(target, tmp_path / "damaged", backup.with_name("encryption.key"))
    assert restore(target, backup)["executions"] == 1


@pytest.mark.parametrize("change", [{"schema": "9999"}, {"format": archive.FORMAT + 1}])
def test_a_backup_of_a_later_release_is_refused(backup, tmp_path, change):
    with archive.drafting(tmp_path / "later") as draft:
        archive.seal(draft, archive.check(backup, unobserved) | change, unobserved)
        archive.publish(draft, tmp_path / "later")
    with pytest.raises(RefusedError, match="a newer release of Attune than this one"):
        restore(settings_of(tmp_path / "home"), tmp_path / "later")


def test_a_direct_url_that_leads_to_another_database_is_refused(backup, tmp_path, postgres):
    named, other = postgres.new_database(), postgres.new_database()
    mistaken = settings_of(tmp_path, database__url=named, database__direct_url=other)
    # The other database is empty in the first round, and has data in the second.
    for untouched in other, named:
        with pytest.raises(RefusedError, match="lead to different databases"):
            restore(mistaken, backup)
        corrected = settings_of(tmp_path, database__url=untouched, database__direct_url=untouched)
        assert restore(corrected, backup)["executions"] == 1


def test_a_database_in_use_or_with_data_is_refused_and_one_that_a_killed_server_left_is_taken(
    backup, tmp_path, database_url
):
    target = settings_of(tmp_path, database__url=database_url)
    with closing(Store(tmp_path, database_url, with_pack=False)) as store:
        # It never signs off, as after a kill.
        store.register("the server's worker")
        with pytest.raises(RefusedError, match="is in use"):
            restore(target, backup)
    assert restore(target, backup)["executions"] == 1
    before = rows_in(target)
    with pytest.raises(RefusedError, match="is not empty"):
        restore(target, backup)
    assert rows_in(target) == before


def test_without_a_store_the_files_go_into_the_database(backup, tmp_path, database_url):
    assert restore(settings_of(tmp_path, database__url=database_url), backup)["store_folder"] is None
    with closing(Store(tmp_path, database_url, with_pack=False)) as store:
        assert store.run(store.services.artifacts.start_of_text(store.principal, "1", "stdout.log", 99)) == "x" * 40


def kill_a_restore(backup, stage, **settings):
    env = os.environ | {"ATTUNE_HOME": str(settings.pop("home"))} | variables(**settings)
    assert subprocess.run([sys.executable, "-c", KILLED_RESTORE, stage, backup], env=env).returncode == -signal.SIGKILL


@pytest.mark.slow
@pytest.mark.parametrize(
    "stage", ["Copying logs and files", pytest.param("Copying the table execution", marks=pytest.mark.long)]
)
def test_a_kill_leaves_nothing_half_made_and_the_restore_can_be_repeated(backup, tmp_path, database_url, stage):
    (tmp_path / "encryption.key").write_text("the home's own key")
    settings = {"database__url": database_url, "artifacts__store": f"file://{tmp_path}/store"}
    target = settings_of(tmp_path, **settings)
    before = rows_in(target)

    kill_a_restore(backup, stage, home=tmp_path, **settings)

    assert rows_in(target) == before and (tmp_path / "encryption.key").read_text() == "the home's own key"
    assert bool(files_in(tmp_path / "store")) == (stage == "Copying logs and files")
    folder = restore(target, backup)["store_folder"]
    assert len(files_in(tmp_path / "store")) == len(files_in(tmp_path / "store" / folder)) == 40


@pytest.mark.slow
def test_after_a_kill_just_past_the_commit_the_home_uses_the_backups_key(backup, tmp_path):
    (tmp_path / "encryption.key").write_text("the home's own key")
    kill_a_restore(backup, "after the commit", home=tmp_path)
    with closing(Store(tmp_path, None, with_pack=False)) as store:
        ((ciphertext,),) = store.sql("SELECT value FROM key")
        assert store.read(store.services.key_manager.keyring).decrypt(ciphertext, "It") == b"the secret"


def test_a_restore_that_fails_removes_what_it_has_put_into_the_store(backup, tmp_path):
    def interrupt(stage, done, total):
        if (stage, done) == ("Copying logs and files", 30):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        restore(settings_of(tmp_path, artifacts__store=f"file://{tmp_path}/store"), backup, progress=interrupt)
    assert list((tmp_path / "store/actions").iterdir()) == [] and not list(tmp_path.glob("encryption.key*"))


def test_the_search_index_and_sign_ins_arrive_and_ids_go_on(store, database_url, tmp_path, postgres):
    running = store.submit("each", parameters={"x": "web1"})
    store.register("w"), store.place(), store.start("w")
    queued = store.submit("each", parameters={"x": "web2"})
    skip_to_block(store, 1)
    unindexed, deleted = store.submit("each", parameters={"x": "web1"}), store.submit()
    store.change(f"DELETE FROM execution WHERE id = {deleted}")
    assert index(store) == [0]
    store.change("INSERT INTO account_name VALUES ('an account', 'a user')")
    store.change("INSERT INTO login VALUES ('a code', 'a challenge', '2999', NULL, NULL)")
    store.write(pause_store.begin, "a user", "a reason")
    source = settings_of(tmp_path, database__url=database_url)
    back_up(source, tmp_path / "backup")
    source_rows = rows_in(source)

    for name, url in {"sqlite": None, "postgres": postgres.new_database()}.items():
        target = settings_of(tmp_path / name, database__url=url)
        restore(target, tmp_path / "backup")
        rows = rows_in(target)
        for table in "search_block", "search_bucket", "account_name", "login", "pack_history":
            assert rows[table] == source_rows[table] != {}
        with closing(Store(target.home, url, with_pack=False)) as copy:
            assert copy.read(pause_store.is_restored)
            assert found(copy, param=["x=web1"]) == [unindexed, running] and found(copy, param=["x=web2"]) == [queued]
            # The restore has ended this one, which the index knows only as unfinished.
            assert found(copy, statuses={"abandoned"}) == found(copy, grep="when the backup was made") == [running]
            assert copy.submit() == deleted + 1


def test_what_was_running_is_abandoned_with_no_retry_and_sets_off_nothing_until_resumed(
    automation, database_url, tmp_path
):
    store = automation.store
    automation.apply("on_end", "{event: execution.finished, action: demo.each, parameters: {x: 1}}")
    automation.apply("on_loss", "{event: worker.lost, action: demo.each, parameters: {x: 2}}")
    running = store.submit(retries=3)
    store.register("w"), store.place(), store.start("w")
    assigned = store.submit()
    store.place()
    back_up(settings_of(tmp_path, database__url=database_url, security__encryption_key=KEY), tmp_path / "backup")

    with_broker = {"security__encryption_key": KEY, "message_queue__url": "amqp://127.0.0.1"}
    result = restore(settings_of(tmp_path / "copy", **with_broker), tmp_path / "backup")

    assert (result["abandoned"], result["held"]) == (1, 1)
    with closing(Store(tmp_path / "copy", None, with_pack=False, **with_broker)) as copy:
        (copied := Automation(copy)).settle()
        assert copied.run_queued() == []
        expected = [(running, "abandoned", None), (assigned, "pending", None)]
        assert copy.sql("SELECT id, status, holder FROM execution ORDER BY id") == expected
        assert "worker.lost" not in [event["type"] for event in copied.events()]
        assert copy.read(outbox_store.pending_subjects, "broker", 10) == [running]
        assert copy.read(broker_store.ending_details, [running]) is None, "The publisher has to wait."

        copied.call(copy.services.pauses.resume, "cancel")
        copied.settle()
        assert copied.run_queued() == [] and copy.record(assigned)["status"] == "cancelled"
        assert not copy.read(outbox_store.has_pending, "broker")
