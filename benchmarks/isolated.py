"""What a sandbox and a container add to a shell action, against bubblewrap and Podman by themselves.

Ours is timed from the HTTP request to the reply with the finished record, on a server with default settings. All take
turns, and every result is checked.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from figures import Figures, by_turns, seconds_of
from served import serving

from support.containers import Podman

SCRIPT = "echo $((1 + 2))\n"
# The namespaces that ours has, and the fewest mounts that a sandbox can do with.
BUBBLEWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]


def milliseconds_of(work):
    def checked():
        assert int(work()) == 3

    return 1000 * seconds_of(checked)


def timed(rounds, turns):
    return by_turns(rounds, {name: partial(milliseconds_of, work) for name, work in turns.items()})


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
            sandbox = timed(200, turns)
            run = "run", "--rm", "--network=none", podman.busybox, "sh", "-ec", SCRIPT
            turns = {"container": ours("contained"), "podman run --rm": lambda: podman.run(*run)}
            container = timed(40, turns)
    (figures := Figures()).show_each(sandbox | container, "{:.1f} ms")
    added = [(sandboxed - plain) / bare for plain, sandboxed, bare in zip(*sandbox.values(), strict=True)]
    figures.show("  what a sandbox adds / bare bubblewrap", added, "{:.2f}", at_most=1.5)
    figures.ratio(container, *container, at_most=1.3)
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
