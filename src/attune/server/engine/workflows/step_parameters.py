"""Reads the parameters of a step that is a task or takes code. A helper process does that for large ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from attune.common import large_values
from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.guest.workflow.protocol import TaskDetails
from attune.model.packs.action import Action
from attune.model.packs.parameters import parse_parameters
from attune.model.request import ExecutionRequest
from attune.server.engine.workflows import tasks
from attune.server.engine.workflows.rights import WorkflowRights
from attune.server.engine.workflows.types import WorkflowState


class StepRequest(NamedTuple):
    """The request of a step, as its action is to check it."""

    request: ExecutionRequest
    data_parameters: frozenset[str]
    """The names of the parameters that may not become code."""


class StepParameterReader(NamedTuple):
    """Casts and quotes the parameters of a task, and finds the parameters of any step that are data."""

    action: Action
    task: TaskDetails | None
    state: WorkflowState
    rights: WorkflowRights
    depth: int
    workflow_request: ExecutionRequest | None
    """The workflow's own request, if the step may pass on code from it."""
    workflow_code_parameters: Sequence[str]

    async def read(self, request: ExecutionRequest) -> StepRequest:
        if _has_large_parameters(request) or (self.workflow_request and _has_large_parameters(self.workflow_request)):
            return await large_values.in_a_process(self._read_to_text, request)
        return self._read(request)

    def _read_to_text(self, request: ExecutionRequest) -> StepRequest:
        request, data_parameters = self._read(request)
        return StepRequest(replace(request, parameters=RawJson(jsontext.dump(request.parameters))), data_parameters)

    def _read(self, request: ExecutionRequest) -> StepRequest:
        if isinstance(request.parameters, RawJson):
            request = replace(request, parameters=parse_parameters(request.parameters.text, self.depth))
        data_parameters: set[str] = set()
        if self.task:
            request = tasks.completed(request, self.task, self.action, self.state)
        if self.task and self.action.code_parameters:
            request, data_parameters = tasks.with_data_as_text(request, self.task, self.action, self.rights)
        elif self.action.code_parameters:
            data_parameters = self.rights.data_parameters(request, self.action, self._given_as_code())
        return StepRequest(request, frozenset(data_parameters))

    def _given_as_code(self) -> list[object]:
        """Returns the values that the workflow's caller has given to its own `code_parameters`."""
        parameters = self.workflow_request.parsed_parameters if self.workflow_request else {}
        return [parameters[name] for name in self.workflow_code_parameters if name in parameters]


def _has_large_parameters(request: ExecutionRequest) -> bool:
    return isinstance(request.parameters, RawJson) and large_values.is_large(request.parameters.text)
