"""Checks a request's parameters against its action, and separates the secret ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple, Self

from attune.common.errors import TooLargeError, size_text
from attune.common.formats import jsontext, unparsed
from attune.common.schema.pack_validation import PackValidator
from attune.common.schema.secret_fields import Hidden, has_secret, secret_paths
from attune.common.schema.subschemas import Path, Schema
from attune.common.schema.validation import with_defaults
from attune.model.limits import MIB, Limits
from attune.model.packs.action import Action
from attune.model.packs.parameters import RenderedParameters, fill, parse_parameters, shown_and_hidden
from attune.model.packs.variables import PARAMETER_PREFIX, refuse_unfit
from attune.model.principal import Principal
from attune.model.values import Parameters
from attune.server.engine.submit import permissions

_RUNNERS_WITHOUT_VARIABLES = ("python", "node")
# The writer encrypts and decrypts secret parameters with the place of each, and a worker masks each value in them.
_MOST_SECRET_VALUES = 10_000
_MOST_SIZE_OF_SECRET_NAMES = MIB


class CheckedParameters(NamedTuple):
    """An execution's parameters, with the action's defaults merged in."""

    values: Parameters
    """The parameter that gives the timeout, if there is one, in the clear."""
    shown: Parameters
    """The parameters by which a concurrency limit counts, as the record shows them."""
    shown_text: str
    """All parameters as the record shows them, with a mask in the place of each secret."""
    secrets: Hidden
    defaulted: list[str]
    """The names of the parameters that the caller left to their defaults."""


class ParameterChecker:
    """Checks the parameters of requests to one action."""

    def __init__(self, principal: Principal, pack_digest: str, action: Action, limits: Limits) -> None:
        self._principal = principal
        self._pack_digest = pack_digest
        self._action = action
        self._limits = limits
        self._validator, self._has_secret = _compile(_ActionSchema(pack_digest, action.ref, action.parameters))

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        """Lets `pickle` send the checker to a helper process, which compiles its own validator."""
        return type(self), (self._principal, self._pack_digest, self._action, self._limits)

    def is_quick(self, passed: Parameters) -> bool:
        """Tells whether validating these parameters is sure to be quick enough for the event loop."""
        if self._validator.is_always_quick:
            return True
        if self._validator.matches_names:
            return False
        return self._validator.is_quick(with_defaults(passed, self._action.parameters))

    def validate_under_time_limit(self, passed: Parameters, known_secrets: Sequence[Path]) -> RenderedParameters:
        """Merges and validates the parameters in another process, and blocks until that has ended."""
        from attune.common.time_limit import TimeLimit

        limit = TimeLimit(f"{self._action.ref}: checking the parameters against its schema")
        return limit.call(fill, self._action, passed, known_secrets)

    def check_large(self, text: str, known_secrets: Sequence[Path]) -> CheckedParameters:
        """Does as `check` does, for parameters that are text. It blocks until another process has done that."""
        subject = f"{self._action.ref}: checking the parameters against its schema"
        return self._validator.call_for_large_values(partial(self._parse_and_check, text, known_secrets), subject)

    def refuse_if_plainly_too_large(self, text: str) -> None:
        """Refuses parameters that are past the limit even if each of their escapes stands for a single byte."""
        size = len(text) - len("u0000") * text.count("\\u")
        self._limits.check("parameters_size", size, "The size of the parameters")

    def _parse_and_check(self, text: str, known_secrets: Sequence[Path]) -> CheckedParameters:
        passed = parse_parameters(text, self._limits.depth)
        permissions.check_recipients(self._action.ref, passed)
        return self.check(passed, known_secrets)

    def check(self, passed: Parameters, known_secrets: Sequence[Path]) -> CheckedParameters:
        """Merges, validates and checks parameters for which `is_quick` holds.

        What is at the `known_secrets` stays secret, whatever the action's schema says.
        """
        action = self._action
        values = with_defaults(passed, action.parameters)
        permissions.check_parameters(self._principal, action, passed, {})
        text = self._dump_within_limit(values)
        secret = secret_paths(values, action.parameters) if self._has_secret else []
        shown, secrets = shown_and_hidden(action, values, secret, known_secrets)
        self._validator.check(values, action.ref, [path for path, _ in secrets])
        return self._finish(passed, values, text, shown, secrets)

    def check_rendered(self, rendered: RenderedParameters, known_secrets: Sequence[Path]) -> CheckedParameters:
        """Checks parameters that were merged and validated off the event loop."""
        permissions.check_parameters(self._principal, self._action, rendered.passed, rendered.pasted)
        text = self._dump_within_limit(rendered.parameters)
        shown, secrets = shown_and_hidden(self._action, rendered.parameters, rendered.secret, known_secrets)
        return self._finish(rendered.passed, rendered.parameters, text, shown, secrets)

    def _dump_within_limit(self, values: Parameters) -> str:
        text = jsontext.dump(values)
        size = jsontext.size_within(text, self._limits.parameters_size)
        self._limits.check("parameters_size", size, "The size of the parameters")
        return text

    def _finish(
        self, passed: Parameters, values: Parameters, text: str, shown: Parameters, secrets: Hidden
    ) -> CheckedParameters:
        if secrets:
            _refuse_too_many(secrets)
        if _gets_variables(self._action):
            refuse_unfit(PARAMETER_PREFIX, values, "parameter")
        defaulted = [name for name in values if name not in passed]
        return CheckedParameters(
            values=_only(values, [self._action.timeout_parameter]),
            shown=_only(shown, self._action.concurrency.get("by", ())),
            shown_text=jsontext.dump(shown) if secrets else text,
            secrets=secrets,
            defaulted=defaulted,
        )


def _refuse_too_many(secrets: Hidden) -> None:
    remedy = "Mark only the secret fields, or pass the secrets as one string."
    # The list around them counts as a value too.
    if unparsed.has_more_values_than(_MOST_SECRET_VALUES + 1, [value for _, value in secrets]):
        raise TooLargeError(f"The secret parameters have more than {_MOST_SECRET_VALUES:,} JSON values. {remedy}")
    if sum(len(f".{step}") for path, _ in secrets for step in path) > _MOST_SIZE_OF_SECRET_NAMES:
        size = size_text(_MOST_SIZE_OF_SECRET_NAMES)
        raise TooLargeError(f"The full names of the secret parameters are past {size} in all. {remedy}")


def _only(parameters: Parameters, names: Sequence[str | None]) -> Parameters:
    return {name: parameters[name] for name in names if name in parameters}


def _gets_variables(action: Action) -> bool:
    """Tells whether the action gets its parameters as variables, whose names and values are more restricted."""
    if action.stdin_format == "dotenv":
        return True
    return action.runner_type not in _RUNNERS_WITHOUT_VARIABLES and not action.convention


@dataclass(frozen=True, slots=True)
class _ActionSchema:
    """A key for the cache. A pack's version never changes, so its digest and the action's ref identify the schema."""

    pack_digest: str
    ref: str
    schema: Schema = field(compare=False)


@lru_cache(1024)
def _compile(action: _ActionSchema) -> tuple[PackValidator, bool]:
    """Returns a validator, which costs far more to make than to use, and whether the schema marks any secret."""
    return PackValidator(action.schema, "parameter", action.ref), has_secret(action.schema)
