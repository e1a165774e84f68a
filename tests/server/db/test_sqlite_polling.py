"""How a process on SQLite notices what another has written."""

from attune.server.db.sqlite import backend as sqlite


def test_it_polls_often_only_for_a_while_after_another_process_has_written(tmp_path, monkeypatch):
    def write(backend, connection):
        with backend.writing(connection):
            backend.try_writing(connection)

    ours, theirs = (sqlite.SqliteFile(tmp_path / "attune.db", max_connections=1) for _ in range(2))
    their_connection, our_connection = theirs.connect(), ours.connect()
    write(ours, our_connection)
    assert (ours.poll(our_connection), ours.poll_seconds) == (False, 0.25)
    write(theirs, their_connection)
    assert (ours.poll(our_connection), ours.poll_seconds) == (True, 0.05)
    assert (ours.poll(our_connection), ours.poll_seconds) == (False, 0.05)
    monkeypatch.setattr(sqlite, "_ALONE_AFTER_SECONDS", 0)
    write(theirs, their_connection)
    assert (ours.poll(our_connection), ours.poll_seconds) == (True, 0.25)
    ours.close(our_connection)
    theirs.close(their_connection)
