"""Evaluates a rule against an event's payload: `each`, then `if`, then the templates. It runs nothing.

The functions here are pure, so the server can call them in another process, under a time limit.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from jinja2 import Undefined, UndefinedError
from jinja2.exceptions import SecurityError

from attune.common import large_values
from attune.common.errors import RefusedError, shorten
from attune.common.formats import jsontext, unparsed
from attune.common.formats.raw_json import RawJson
from attune.common.schema.scalars import typed
from attune.common.schema.secret_fields import with_values
from attune.common.schema.subschemas import Path, Schema, field_name
from attune.model.limits import Limits
from attune.model.request import RequestJson
from attune.model.rules.event_types import WEBHOOK_FIELDS
from attune.model.rules.expressions import Expression, compile_expression, compile_template
from attune.model.rules.rule import Rule
from attune.model.rules.sandbox import OMIT, as_json_value, missing_names
from attune.model.rules.templates import templates_in
from attune.model.values import Parameters

# How many bytes a quick evaluation may go through: the payload once for each reference to it, and the rule itself.
_MOST_QUICK_BYTES = 256 << 10
_MOST_QUICK_EVALUATIONS = 200
# Compiling takes about a millisecond for each expression, and more for a long one.
_MOST_QUICK_EXPRESSIONS = 32
_MOST_QUICK_SOURCE = 2000
_LARGEST_QUICK_INPUT = 64 << 10
# All the requests for one event may be this many times `limits.parameters_size`, as those of a batch may.
_BATCH_SIZE_FACTOR = 16


class RenderedRequest(NamedTuple):
    """The request that a rule makes for an event, or for one item of it. Its action has not checked it yet."""

    fields: RequestJson
    data_parameters: frozenset[str]
    """The parameters that have something of the event in them."""
    secret_paths: Sequence[Path] = ()
    """The places in the parameters that were made from a secret, whatever the action says of them."""
    secrets: Sequence[str] = ()
    """The encrypted entries of the datastore that went into those."""
    large_parameters: bytes | None = None
    """The parameters, if they are too large for the event loop, and so are not among the `fields`.

    They are pickled, since JSON would lose which of them are plain scalars of the rule's YAML, and have no type yet.
    """

    def packed(self) -> "RenderedRequest":
        """Returns the request with its parameters as `large_parameters`."""
        fields = dict(self.fields)
        return self._replace(large_parameters=pickle.dumps(fields.pop("parameters", {})), fields=fields)

    def unpacked(self) -> "RenderedRequest":
        """Returns the request with its parameters among the `fields`, however large they are."""
        if self.large_parameters is None:
            return self
        fields = self.fields | {"parameters": pickle.loads(self.large_parameters)}
        return self._replace(fields=fields, large_parameters=None)


class NoRequest(NamedTuple):
    """Why a rule makes no request for an event, or for one item of it."""

    verdict: Literal["no_match", "error"]
    reason: str


Evaluation = list[RenderedRequest | NoRequest]
"""One entry for each item, or a single one if the rule has no `each` or that gave no items."""


def evaluate_if_quick(rule: Rule, payload: str, limits: Limits) -> Evaluation | None:
    """Evaluates a rule if that is sure to be quick enough for the event loop. Otherwise it returns None."""
    request = request_of(rule)
    request_size = len(jsontext.dump(request))
    if request_size > _LARGEST_QUICK_INPUT:
        return None
    templates = [text for _, text in templates_in(request)]
    sources = [*templates, *filter(None, (rule.each, rule.condition))]
    if not sources:
        return [RenderedRequest(request, frozenset())]
    is_too_long = len(sources) > _MOST_QUICK_EXPRESSIONS or sum(map(len, sources)) > _MOST_QUICK_SOURCE
    if is_too_long or len(payload) > _LARGEST_QUICK_INPUT:
        return None

    expressions = [*map(compile_template, templates), *_each_and_condition(rule)]
    bytes_per_item = request_size + len(payload) * sum(expression.references for expression in expressions)
    if bytes_per_item > _MOST_QUICK_BYTES or not all(expression.is_quick for expression in expressions):
        return None
    scopes = _scopes(rule, jsontext.load(payload), limits)
    if isinstance(scopes, NoRequest):
        return [scopes]
    if len(scopes) * len(expressions) > _MOST_QUICK_EVALUATIONS or len(scopes) * bytes_per_item > _MOST_QUICK_BYTES:
        return None
    return [_evaluate_item(rule, scope) for scope in scopes]


def evaluate(rule: Rule, payload: str, limits: Limits) -> Evaluation:
    """Evaluates a rule against a payload, which is JSON. This may take any time."""
    scopes = _scopes(rule, jsontext.load(payload), limits)
    if isinstance(scopes, NoRequest):
        return [scopes]
    evaluation: Evaluation = []
    room = _BATCH_SIZE_FACTOR * limits.parameters_size
    kept_size = 0
    for scope in scopes:
        result = _evaluate_item(rule, scope)
        if isinstance(result, RenderedRequest):
            text = jsontext.as_text(result.fields)
            room -= len(text)
            is_one_of_many = kept_size > large_values.MOST_BYTES_IN_PLACE and len(text) > unparsed.LONGEST_PARSED
            if is_one_of_many or large_values.is_large(text):
                result = result.packed()
            else:
                kept_size += len(text)
        if room < 0:
            return [
                NoRequest(
                    "error", f"Its requests are past {_BATCH_SIZE_FACTOR} times {limits.describe('parameters_size')}."
                )
            ]
        evaluation.append(result)
    return evaluation


def typed_large_parameters(pickled: bytes, schema: Schema) -> RawJson[Parameters]:
    """Gives `large_parameters` the types that their action declares."""
    return RawJson(jsontext.dump(typed(pickle.loads(pickled), schema)))


def request_of(rule: Rule) -> RequestJson:
    """Returns a rule's request with its templates, as its file has it."""
    return {"action": rule.action, "parameters": rule.parameters, **rule.options}


def _each_and_condition(rule: Rule) -> Iterator[Expression]:
    if rule.each:
        yield compile_expression(rule.each, for_condition=False)
    if rule.condition:
        yield compile_expression(rule.condition, for_condition=True)


def _scopes(rule: Rule, event: Any, limits: Limits) -> list[Mapping[str, Any]] | NoRequest:
    """Returns the variables for each item."""
    if not rule.each:
        return [{"event": event}]
    try:
        items = _value_of(compile_expression(rule.each, for_condition=False), {"event": event}, "`each`", rule)
    except RefusedError as error:
        return NoRequest("error", str(error))
    if not isinstance(items, list):
        remedy = " Add `.values()` to go through a mapping." if isinstance(items, dict) else " Name a list."
        return NoRequest("error", f"`each` gave no list: {shorten(rule.each)}.{remedy}")
    if len(items) > limits.batch:
        return NoRequest("error", f"`each` gave {len(items):,} items, which is past {limits.describe('batch')}.")
    if not items:
        return NoRequest("no_match", f"`each` gave no items: {shorten(rule.each)}.")
    return [{"event": event, "item": item} for item in items]


def _evaluate_item(rule: Rule, scope: Mapping[str, Any]) -> RenderedRequest | NoRequest:
    try:
        if rule.condition and (reason := _why_false(rule, rule.condition, scope)):
            return NoRequest("no_match", reason)
        return _render(rule, scope)
    except RefusedError as error:
        return NoRequest("error", str(error))


def _why_false(rule: Rule, condition: str, scope: Mapping[str, Any]) -> str | None:
    """Returns None if a condition holds, and otherwise the sentence that says that it does not."""
    expression = compile_expression(condition, for_condition=True)
    missing: list[str] = []
    missing_names.set(missing)
    try:
        if expression.evaluate(scope):
            return None
    except Exception as error:
        raise _refusal("`if`", error, None) from None
    remark = f" There is {_absence(missing[0], expression, rule)}" if missing else ""
    return f"`if` is false: {shorten(' '.join(condition.split()), 200)}.{remark}"


def _render(rule: Rule, scope: Mapping[str, Any]) -> RenderedRequest:
    request = request_of(rule)
    rendered: list[tuple[Path, Any]] = []
    data_parameters: set[str] = set()
    for path, text in templates_in(request):
        template = compile_template(text)
        value = _value_of(template, scope, field_name(path), rule)
        rendered.append((path, value))
        if template.variables:
            data_parameters |= _parameters_at(path, value)
    return RenderedRequest(_without_omitted(with_values(request, rendered)), frozenset(data_parameters))


def _parameters_at(path: Path, value: Any) -> set[str]:
    """Names the parameters that a rendered template is part of."""
    match path:
        case ["parameters", str(name), *_]:
            return {name}
        case ["parameters"] if isinstance(value, dict):
            return set(value)
        case ["context", *_]:
            # A StackStorm action's defaults can paste the context into a command, under this name.
            return {"action_context"}
    return set()


def _without_omitted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_omitted(item) for name, item in value.items() if item is not OMIT}
    if isinstance(value, list):
        return [_without_omitted(item) for item in value if item is not OMIT]
    return value


def _value_of(expression: Expression, scope: Mapping[str, Any], place: str, rule: Rule) -> Any:
    """Returns an expression's value as JSON data, or `OMIT`. Raises `RefusedError`, which names the place."""
    missing: list[str] = []
    missing_names.set(missing)
    try:
        value = expression.evaluate(scope)
        # `{{ a if b }}` has no value when `b` is false.
        if value is OMIT or type(value) is Undefined:
            return OMIT
        data = as_json_value(value)
        # This refuses a number that JSON cannot hold.
        jsontext.dump(data)
    except Exception as error:
        raise _refusal(place, error, _absence(missing[-1], expression, rule) if missing else None) from None
    return data


def _absence(name: str, expression: Expression, rule: Rule) -> str:
    """Ends the sentence "There is ...". It quotes no name that the event has given, as in `table[event.key]`."""
    if name not in expression.source:
        return "no field of the name that was looked up."
    if rule.webhook and name not in WEBHOOK_FIELDS and f"event.{name}" in expression.source:
        return f"no field {shorten(name)!r}. What a webhook's sender has posted is in `event.body`."
    return f"no field {shorten(name)!r}."


def _refusal(place: str, error: Exception, absence: str | None) -> Exception:
    """Explains an expression's error without quoting the event, which only admins may see."""
    match error:
        case MemoryError():
            return error
        case UndefinedError():
            default = (
                "`| default([])`" if place == "`each`" else "`| default(...)`, or `| default(omit)` to leave it out"
            )
            return RefusedError(f"{place}: there is {absence or 'no such value.'} Add {default}.")
        case TypeError() if " not supported between " in str(error):
            return RefusedError(f"{place}: {error}. Add `| float` to a number that comes as text or may be null.")
        case RefusedError() | SecurityError() | ZeroDivisionError() | TypeError():
            # These messages name types, and no values.
            return RefusedError(f"{place}: {shorten(str(error).rstrip('.'), 200)}.")
    return RefusedError(f"{place}: its expression raised {type(error).__name__}.")
