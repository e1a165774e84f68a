import gzip
import re
from collections import Counter

LEVEL = re.compile(r"\b(DEBUG|INFO|NOTICE|WARN(?=ING\b|\b)|ERROR|CRITICAL|FATAL)(?:ING)?\b[]:\s-]*(.*)")
SERIOUS = {"ERROR", "CRITICAL", "FATAL"}


def run(path: str, top: int = 5) -> dict[str, object]:
    """Count a log's lines by level, and find its most frequent errors.

    Args:
        path: The log file's full path. It may be gzipped.
        top: How many errors to list.
    """
    levels: Counter[str] = Counter()
    errors: Counter[str] = Counter()
    lines = 0
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8", errors="replace") as log:
        for line in log:
            lines += 1
            if match := LEVEL.search(line):
                levels[match[1]] += 1
                if match[1] in SERIOUS:
                    # Errors that differ only in their numbers are one error.
                    errors[re.sub(r"\d+", "N", match[2].strip())] += 1
    print(f"{lines} lines, of which {errors.total()} are errors")
    return {"lines": lines, "levels": levels, "top_errors": dict(errors.most_common(top))}
