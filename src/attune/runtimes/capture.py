"""Passes an action's output on, and keeps just enough of it to find a printed result and to explain a failure."""

import re
import sys
from http import HTTPStatus
from typing import Any

from attune.common.errors import RefusedError, TooLargeError
from attune.isolation.launch import Output
from attune.model.limits import Limits
from attune.runtimes import result_text

_TAIL_SIZE = 1 << 16
# In these formats, the result is all of stdout.
_WHOLE_STDOUT_FORMATS = ("yaml", "jsonl")
_MAY_START_JSON = re.compile(rb'\s*[\[{"]')
_STARTS_OBJECT_OR_ARRAY = re.compile(rb"\s*([\[{])")
_LIKELY_JSON_STARTS = (b"{", b"[{", b"[\n", b'["', b'"')


class Capture:
    """An `Output` that keeps the tail of each stream, and as much more of stdout as could still be the result.

    `output_format` says how stdout is read as a result. If it is None or "json", the result is all of stdout or its
    last line, whichever is JSON.
    """

    def __init__(self, output: Output, limits: Limits, output_format: str | None = None) -> None:
        self.message = output.message
        self.masked = output.masked
        self._output = output
        self._limits = limits
        self._format = output_format
        self._stdout = bytearray()
        self._stderr = b""
        self._has_all_of_stdout = True
        self._starts_within_a_line = False
        self._has_reported_oversize = False
        self._trim_at_size = 2 * _TAIL_SIZE

    def stdout(self, data: bytes) -> None:
        self._output.stdout(data)
        self._stdout += data
        if len(self._stdout) > self._trim_at_size:
            self._trim_stdout()

    def stderr(self, data: bytes) -> None:
        self._output.stderr(data)
        self._stderr = (self._stderr + data)[-_TAIL_SIZE:]

    def stdout_tail(self) -> str:
        return self._stdout[-_TAIL_SIZE:].decode(errors="replace")

    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def last_line_of_stderr(self) -> str:
        """Returns the last line, masked. One that is longer than the tail gives "", since it may start in a secret."""
        _, newline, line = self.masked(self.stderr_tail()).rstrip().rpartition("\n")
        is_complete = newline or len(self._stderr) < _TAIL_SIZE
        return line.strip() if is_complete else ""

    async def printed_result(self) -> Any:
        """Returns the result that the action printed, or None if stdout holds none in the action's format."""
        if self._format == "text":
            return None
        if self._format not in _WHOLE_STDOUT_FORMATS:
            return await self._printed_json()
        try:
            return await self._parse_whole_stdout(self._format)
        except RefusedError as error:
            if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            self.message(f"It has no result, since stdout cannot be read as {self._format}: {error}")
            return None

    async def _parse_whole_stdout(self, text_format: str) -> Any:
        # In these formats, stdout is trimmed only once it is past the limit.
        size = len(self._stdout) if self._has_all_of_stdout else sys.maxsize
        self._limits.check("result_size", size, "What it printed")
        return await result_text.read(bytes(self._stdout), text_format, self._limits.depth, "What it printed")

    async def _printed_json(self) -> Any:
        """Returns stdout parsed if it is JSON, or else its last line if that is a JSON object or array."""
        end = self._end_of_text()
        for start in self._starts_of_json_candidates(end):
            if end - start > self._limits.result_size:
                self._report_if_oversized_json(start)
                continue
            # Each copy of many megabytes holds up the worker's other executions, so only this one is made.
            candidate = bytes(memoryview(self._stdout)[start:end])
            try:
                return await result_text.read(candidate, "json", self._limits.depth, "What the action printed")
            except result_text.MalformedError:
                continue
            except TooLargeError as refusal:
                self.message(f"{refusal} It is not taken as the result.")
                break
        return None

    def _starts_of_json_candidates(self, end: int) -> list[int]:
        starts = {0} if self._has_all_of_stdout and end else set()
        line_start = self._stdout.rfind(b"\n", 0, end) + 1
        bracket = _STARTS_OBJECT_OR_ARRAY.match(self._stdout, line_start, end)
        if bracket and self._is_start_of_a_line(line_start):
            starts.add(bracket.start(1))
        return sorted(starts)

    def _end_of_text(self) -> int:
        """Returns the length of stdout without the white space at its end. It copies only a piece at a time."""
        for start in reversed(range(0, len(self._stdout), _TAIL_SIZE)):
            if text := self._stdout[start : start + _TAIL_SIZE].rstrip():
                return start + len(text)
        return 0

    def _is_start_of_a_line(self, position: int) -> bool:
        """Returns whether a position that is 0, or follows a line break, is where a printed line started."""
        return position > 0 or not self._starts_within_a_line

    def _trim_stdout(self) -> None:
        """Drops what is neither in the tail nor part of a possible result."""
        keep_from = len(self._stdout) - _TAIL_SIZE
        result_start = self._start_of_possible_result()
        if result_start is not None:
            keep_from = min(keep_from, result_start)
        if keep_from > 0:
            self._has_all_of_stdout = False
            self._starts_within_a_line = self._stdout[keep_from - 1] != ord("\n")
            del self._stdout[:keep_from]
        # Doubling keeps the total work in proportion to the output.
        self._trim_at_size = 2 * max(len(self._stdout), _TAIL_SIZE)

    def _start_of_possible_result(self) -> int | None:
        """Returns the start of stdout, or else of its last line, if what follows could still become the result."""
        if self._format == "text":
            return None
        stdout = self._stdout
        starts = [0] if self._has_all_of_stdout else []
        last_line_start = stdout.rfind(b"\n", 0, self._end_of_text()) + 1
        if self._is_start_of_a_line(last_line_start):
            starts.append(last_line_start)
        takes_any_text = self._format in _WHOLE_STDOUT_FORMATS and self._has_all_of_stdout
        for start in starts:
            if takes_any_text or _MAY_START_JSON.match(stdout, start):
                if len(stdout) - start <= self._limits.result_size:
                    return start
                self._report_if_oversized_json(start)
        return None

    def _report_if_oversized_json(self, start: int) -> None:
        """Adds a message, once, if stdout from `start` on, which is too large to be the result, starts like JSON.

        Whether it really is JSON cannot be known in bounded memory, so this is no reason to fail the execution.
        """
        if self._stdout.startswith(_LIKELY_JSON_STARTS, start) and not self._has_reported_oversize:
            self._has_reported_oversize = True
            self.message(f"What it printed is past {self._limits.describe('result_size')}, so it is not its result.")
