"""One server on SQLite with 200 remote workers, and a 1 GiB file from a remote worker to a client."""

import hashlib
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from figures import Figures

from support import processes
from support.cluster import Cluster

WORKERS = 200


def fan_out(figures, cluster, server):
    with cluster.fleet(server.url, server.token_for("worker", "fleet"), WORKERS):
        for turn in "first", "second":
            began = time.perf_counter()
            request = {"action": "core.echo", "parameters": {"message": "hi"}}
            operation = server.call("POST", "/operations", request, wait=190)
            assert operation["counts"] == {"succeeded": WORKERS}, operation["counts"]
            assert len({each["worker"] for each in operation["executions"]}) == WORKERS
            figures.show(f"the {turn} fan-out over {WORKERS} workers", [time.perf_counter() - began], "{:.1f} s")
        figures.show("the server's peak memory", [processes.peak_memory(server.process.pid) / 1e6], "{:.0f} MB")


def peak_of_download(machine, record, name, path):
    command = machine.start("files", record["id"], name, "-o", path, stderr=subprocess.DEVNULL)
    # What `wait4` would say includes our own memory, from before its exec.
    peak = 0
    while command.poll() is None:
        with suppress(KeyError):
            peak = processes.peak_memory(command.pid)
        time.sleep(0.005)
    assert command.returncode == 0
    return peak


def large_file(figures, cluster, server):
    """Each process's peak memory, against that for a small file."""
    worker, code = (
        cluster.work_remotely(server.url, server.token_for("worker"), "far"),
        "head -c $PARAM_SIZE /dev/urandom",
    )
    code += ' | tee "$ATTUNE_FILES_DIR/data" | sha256sum'
    peaks = []
    for size in 1, 1 << 30:
        began = time.perf_counter()
        record = server.shell(code, {"size": size}, on="far")
        client = peak_of_download(server.machine, record, "data", path := cluster.folder / "data")
        seconds = time.perf_counter() - began
        with path.open("rb") as file:
            assert server.file(record).startswith(hashlib.file_digest(file, "sha256").hexdigest().encode())
        peaks.append([*(processes.peak_memory(each.process.pid) for each in (worker, server)), client])
    figures.show("1 GiB made, stored and downloaded", [seconds], "{:.0f} s")
    for name, small, large in zip(("worker", "server", "client"), *peaks, strict=True):
        figures.show(f"  growth of the {name}", [(large - small) / 1e6], "{:.0f} MB", under=100)


def main():
    figures = Figures()
    for part in fan_out, large_file:
        with (
            tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
            closing(Cluster(Path(folder), f"sqlite:///{folder}/db")) as cluster,
        ):
            part(figures, cluster, cluster.serve())
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
