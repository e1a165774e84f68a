"""A request to run an action, and the options that hold for its execution.

Each field is declared once, with its JSON Schema. The validator, the OpenAPI document, what is stored for a rerun and
what reaches the worker all follow from these declarations. To add an option, add a field to `RequestOptions`. A worker
then finds it in `assignment.options`.

A field's name is its key in the API and in the database, so it cannot be renamed.
"""

# `_optional` returns a dataclass field, and not a default that instances would share.
# ruff: noqa: RUF009

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import lru_cache
from typing import Any, Self

from attune.common.formats import jsontext
from attune.common.formats.raw_json import RawJson
from attune.common.schema.subschemas import Schema
from attune.model.packs.action import LONGEST_TIMEOUT
from attune.model.packs.retry import RETRIES
from attune.model.values import Parameters
from attune.model.workers.placement import LABELS, PRIORITY

RequestJson = dict[str, Any]
"""A request as its user wrote it."""

_FLAG = {"type": "boolean"}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": LONGEST_TIMEOUT}
_NAME = {"type": "string", "minLength": 1, "maxLength": 255}
_UNSET: tuple[object, ...] = (None, {})


def _optional(
    schema: Schema, description: str | None = None, *, on_record: bool = True, for_worker: bool = True
) -> Any:
    """Declares a field that may be left out or be null. An object is then empty, and anything else is None.

    An option is shown in the record's `request` unless it has `on_record=False`, and reaches the worker unless it has
    `for_worker=False`.
    """
    nullable = schema | {"type": [schema["type"], "null"]}
    if description:
        nullable["description"] = description
    metadata = {"schema": nullable, "on_record": on_record, "for_worker": for_worker}
    if schema["type"] == "object":
        return field(default_factory=dict, metadata=metadata)
    return field(default=None, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """The fields of a request that say where and how to run it. None leaves the choice to the action."""

    timeout: float | None = _optional(_SECONDS)
    keep_processes: bool | None = _optional(_FLAG)
    working_dir: str | None = _optional({"type": "string", "pattern": "^/[^\\x00]*$"}, on_record=False)
    pack_digest: str | None = _optional(
        {"type": "string", "maxLength": 100},
        "A version to run in place of the installed one.",
        on_record=False,
        for_worker=False,
    )
    start_within: float | None = _optional(_SECONDS, for_worker=False)
    on: str | None = _optional(_NAME, "The name of the one worker that may run it.", for_worker=False)
    labels: dict[str, str] = _optional(LABELS, "What its worker must have.", for_worker=False)
    prefer: dict[str, str] = _optional(LABELS, "What its worker should have, if such a one is free.", for_worker=False)
    priority: int | None = _optional(PRIORITY, "Higher starts first.", for_worker=False)
    retries: int | None = _optional(RETRIES, for_worker=False)
    trace: bool | None = _optional(_FLAG, "Attaches trace.json, with the time of each phase.")
    privileged: bool | None = _optional(_FLAG, "Lets it use sudo and mount, and read Attune's own files.")

    def options_json(self) -> RequestJson:
        """Returns the options that are set."""
        return {name: value for name in _OPTIONS if (value := getattr(self, name)) not in _UNSET}


_OPTIONS = tuple(option.name for option in fields(RequestOptions))


@dataclass(frozen=True, kw_only=True, repr=False)
class ExecutionRequest(RequestOptions):
    """What a caller asks for. Its parameters may hold secrets, so its `repr` shows only the options."""

    action: str = field(metadata={"schema": {"type": "string", "maxLength": 400, "description": "pack.action"}})
    parameters: Parameters | RawJson[Parameters] = _optional({"type": "object"})
    """Large ones are text, which only a helper process should parse."""
    context: dict[str, Any] = _optional({"type": "object"}, "Reaches the action as ATTUNE_CONTEXT_*.")
    idempotency_key: str | None = _optional(_NAME)

    @property
    def parsed_parameters(self) -> Parameters:
        """The parameters. This parses them in place, however large they are."""
        return self.parameters.value if isinstance(self.parameters, RawJson) else self.parameters

    @classmethod
    def from_json(cls, document: RequestJson) -> Self:
        """Returns the request in a document that fits `REQUEST_SCHEMA`."""
        return cls(**{name: value for name, value in document.items() if value is not None})

    def to_json(self) -> RequestJson:
        """Returns the request without its idempotency key, which only tells a repeated request from a new one."""
        return self.options_json() | {"action": self.action, "parameters": self.parameters, "context": self.context}


def _request_schema() -> Schema:
    # What to run comes before how to run it.
    declared = sorted(fields(ExecutionRequest), key=lambda declaration: declaration.name in _OPTIONS)
    return {
        "type": "object",
        "properties": {declaration.name: declaration.metadata["schema"] for declaration in declared},
        "additionalProperties": False,
        "required": [
            declaration.name
            for declaration in declared
            if declaration.default is MISSING and declaration.default_factory is MISSING
        ],
    }


REQUEST_SCHEMA = _request_schema()

_COUNT = {"type": ["integer", "null"], "minimum": 1, "maximum": 1_000_000}
OPERATION_LIMITS = {
    "parallel": _COUNT | {"description": "How many may run at once. Default: all."},
    "max_failures": _COUNT | {"description": "Once so many have failed, no more are started."},
}
"""The fields that only the request for an operation has."""


@dataclass(frozen=True, kw_only=True)
class ResolvedOptions(RequestOptions):
    """The options that hold for an execution: those of its request, laid over its action's defaults."""

    timeout: float
    keep_processes: bool = False
    priority: int = 0
    retries: int = 0
    trace: bool = False
    privileged: bool = False
    traceparent: str | None = None
    """The span that the execution's own spans lie below."""

    def to_worker_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in FOR_WORKER}

    @classmethod
    def from_worker_json(cls, document: RequestJson) -> Self:
        """Returns the options in a document that are for the worker. The others are left unset."""
        return cls(**{name: document[name] for name in FOR_WORKER if name in document})


def _options_marked(flag: str) -> tuple[str, ...]:
    """Returns the names of the options that are declared with a flag. `traceparent` has every flag."""
    return (*(option.name for option in fields(RequestOptions) if option.metadata[flag]), "traceparent")


_ON_RECORD = _options_marked("on_record")
FOR_WORKER = _options_marked("for_worker")


# An execution stores its options twice. The column `given` has those that the caller gave, for a rerun. The column
# `request` has the resolved ones, as the record shows them.

_DEFAULTED = "defaulted"
_DIGEST = "parameters_digest"


def given_to_stored(request: RequestOptions, defaulted: Sequence[str], digest: str | None) -> str:
    """Returns the column `given`. `defaulted` names the parameters that came from the action's defaults.

    `digest` stands for large parameters when their idempotency key comes again, so that the writer parses none.
    """
    return jsontext.dump(request.options_json() | {_DEFAULTED: defaulted} | ({_DIGEST: digest} if digest else {}))


def given_from_stored(given: str) -> tuple[RequestJson, list[str]]:
    """Returns the options that the caller gave, and the names of the parameters that they left to the defaults."""
    options = jsontext.load(given)
    options.pop(_DIGEST, None)
    return options, options.pop(_DEFAULTED)


def digest_from_stored(given: str) -> str | None:
    digest: str | None = jsontext.load(given).get(_DIGEST)
    return digest


def resolved_to_stored(options: ResolvedOptions) -> str:
    """Returns the column `request`, which leaves out whatever is null, zero, false or empty."""
    return jsontext.dump({name: value for name in _ON_RECORD if (value := getattr(options, name))})


@lru_cache(256)
def worker_options_from_stored(request: str, given: str) -> ResolvedOptions:
    """Returns the options for the worker. Those that the column `request` leaves out are as the caller gave them."""
    return ResolvedOptions.from_worker_json(jsontext.load(given) | jsontext.load(request))


@lru_cache(256)
def prefer_from_stored(request: str) -> dict[str, str]:
    """Returns the preferred labels in the column `request`. The value is shared, so nobody may change it."""
    labels: dict[str, str] = jsontext.load(request).get("prefer", {})
    return labels


def start_within_from_stored(request: str) -> float | None:
    seconds: float | None = jsontext.load(request).get("start_within")
    return seconds
