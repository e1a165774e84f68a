"""What a sandbox and a container add to a shell action, against bubblewrap and Podman by themselves.

Ours is timed from the HTTP request to the reply with the finished record, on a server with default settings. All take
turns, and every result is checked.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from served import serving

from support.containers import Podman

SCRIPT = "echo $((1 + 2))\n"
# The namespaces that ours has, and the fewest mounts that a sandbox can do with.
BUBBLEWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]


def milliseconds_of(turns, rounds):
    """By name, those of each round."""
    times = {name: [] for name in turns}
    for _ in range(rounds + 2):
        for name, work in turns.items():
            began = time.perf_counter()
            assert int(work()) == 3
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: each[2:] for name, each in times.items()}


def report(times):
    for name, each in times.items():
        low, middle, high = statistics.quantiles(each)
        print(f"{name:16} {middle:6.1f} ms   (quartiles {low:.1f} to {high:.1f})")
    return [statistics.median(each) for each in times.values()]


def main():
    with Podman() as podman, tempfile.NamedTemporaryFile("w", dir="/var/tmp") as script:
        print(SCRIPT, file=script, flush=True)
        os.environ["DOCKER_HOST"] = f"unix://{podman.socket}"
        places = {"plain": "", "sandboxed": "sandbox: true\n", "contained": f"image: {podman.busybox}\n"}
        actions = {f"{name}.yaml": f"{where}entry_point: add.sh\n" for name, where in places.items()}
        with serving({"bench": actions | {"add.sh": SCRIPT}}) as api:

            def ours(name):
                return lambda: api.post("/executions?wait=60", json={"action": f"bench.{name}"}).json()["result"]

            turns = {
                "no isolation": ours("plain"),
                "sandbox": ours("sandboxed"),
                "bare bubblewrap": lambda: subprocess.check_output([*BUBBLEWRAP, "bash", "-e", script.name]),
            }
            plain, sandboxed, bare = report(milliseconds_of(turns, 200))
            run = "run", "--rm", "--network=none", podman.busybox, "sh", "-ec", SCRIPT
            turns = {"container": ours("contained"), "podman run --rm": lambda: podman.run(*run)}
            contained, podmans = report(milliseconds_of(turns, 40))
    sandbox, container = (sandboxed - plain) / bare, contained / podmans
    print(f"a sandbox adds {sandbox:.2f} times bare bubblewrap; target: 1.5 or less")
    print(f"a container takes {container:.2f} times `podman run`; target: 1.3 or less")
    return 0 if sandbox <= 1.5 and container <= 1.3 else 1


if __name__ == "__main__":
    sys.exit(main())
