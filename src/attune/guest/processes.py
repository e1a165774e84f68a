"""Finds and signals processes through /proc."""

import os


class Process:
    def __init__(self, pid: int, stat: bytes) -> None:
        # The name may itself hold spaces and parentheses.
        name, _, rest = stat.partition(b"(")[2].rpartition(b") ")
        fields = rest.split()
        self.pid = pid
        self.name = name.decode(errors="replace")
        # A process whose first thread has left shows as a zombie while its other threads run.
        self.alive = fields[0] not in b"ZX" or int(fields[17]) > 1
        self.parent, self.group = map(int, fields[1:3])

    def has_variable(self, assignment: bytes) -> bool:
        """Whether the process was started with NAME=VALUE in its environment."""
        return assignment in _read(self.pid, "environ").split(b"\0")

    def signal(self, number: int) -> bool:
        """Returns False if the process belongs to someone whom we may not signal."""
        try:
            os.kill(self.pid, number)
        except ProcessLookupError:
            pass
        except PermissionError:
            return False
        return True


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def living() -> list[Process]:
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    found = [Process(pid, stat) for pid in pids if (stat := _read(pid, "stat"))]
    return [process for process in found if process.alive]


def descendants(ancestor: int, sparing: set[int] | None = None) -> list[Process]:
    """Parents come before their children, so a script is stopped before it can react to a child's end."""
    children: dict[int, list[Process]] = {}
    for process in living():
        if not sparing or process.pid not in sparing:
            children.setdefault(process.parent, []).append(process)
    family = children.pop(ancestor, [])
    for process in family:
        family.extend(children.pop(process.pid, ()))
    return family
