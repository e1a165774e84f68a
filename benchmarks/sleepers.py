"""What 1,000 sleeping actions cost one worker, with its launchers and keepers, in proportional memory."""

import sys

from figures import Figures
from served import await_all, serving, submit

from attune.common import descriptors
from support import processes

# A worker has only as many slots as its limit on open files allows, and any further action would never start.
COUNT = descriptors.make_room_for(1000)
PACK = {
    "python.py": "import time\ndef run():\n    print('asleep')\n    time.sleep(600)\n",
    "shell.sh": "echo asleep\nexec sleep 600\n",
}


def megabytes_each(action):
    """Of all that is ours, and of the actions' own processes."""
    with serving({"bench": PACK}, worker__max_concurrent_tasks=COUNT) as api:
        ids = submit(api, [{"action": action}] * COUNT)
        for number in ids:
            with api.stream("GET", f"/executions/{number}/logs") as response:
                assert "event: stdout" in response.iter_lines()
        parents = {pid: processes.parent(pid) for pid in processes.below(api.worker.pid)}
        # The worker's children are the launchers, and theirs the keepers.
        actions = {pid for pid, parent in parents.items() if parents.get(parent) in parents}
        assert len(actions) == COUNT
        sizes = [
            sum(map(processes.proportional_memory, pids)) / 1e6 / COUNT
            for pids in ({api.worker.pid, *parents} - actions, actions)
        ]
        for number in ids:
            api.post(f"/executions/{number}/cancel").raise_for_status()
        await_all(api, ids)
    return sizes


def main():
    print(f"{COUNT:,} actions")
    figures = Figures()
    for action in "bench.python", "bench.shell":
        ours, own = megabytes_each(action)
        figures.show(f"{action}: the worker, launchers and keepers, for each", [ours], "{:.2f} MB", under=2)
        figures.show("  the action's own process", [own], "{:.2f} MB")
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
