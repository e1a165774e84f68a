"""An action that imports boto3: with `preload`, against a fresh interpreter of the same environment, turn by turn.

Ours is timed from `started` to `finished` on its record, and the fresh interpreter from its exec to its exit. The time
from the HTTP request to the reply is given too.
"""

import subprocess
import sys

from figures import Figures, by_turns, seconds_of
from served import seconds_of_running, serving

ACTION = "import sys\nimport boto3\ndef run():\n    return [boto3.__version__, sys.executable]\n"


def main():
    pack = {"use.py": ACTION, "../requirements.txt": "boto3", "../pack.yaml": "ref: aws\npreload: [boto3]"}
    with serving({"aws": pack}) as api:

        def preloaded():
            return api.post("/executions?wait=600", json={"action": "aws.use"}).json()

        def running():
            record = preloaded()
            assert record["result"] == [version, python]
            return 1000 * seconds_of_running([record])

        def fresh():
            assert subprocess.check_output([python, "-c", f"{ACTION}print(run()[0])"], text=True).strip() == version

        version, python = preloaded()["result"]
        turns = {
            "a fresh interpreter": lambda: 1000 * seconds_of(fresh),
            "preloaded": running,
            "preloaded, with the request": lambda: 1000 * seconds_of(running),
        }
        times = by_turns(100, turns)
    print(f"boto3 {version}")
    (figures := Figures()).show_each(times, "{:.1f} ms")
    figures.ratio(times, "a fresh interpreter", "preloaded", "{:.1f}", at_least=20)
    figures.ratio(times, "a fresh interpreter", "preloaded, with the request", "{:.1f}")
    return figures.exit_status


if __name__ == "__main__":
    sys.exit(main())
