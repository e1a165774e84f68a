"""From an action's schema to the fields of a form, and from what was typed in them to a request."""

from dataclasses import dataclass
from typing import Any

from attune.console.visits import Form
from attune.model import jsontext, yamltext
from attune.model.action import Action, Schema
from attune.model.errors import RefusedError
from attune.model.limits import Limits
from attune.model.scalars import declared_types, from_text, typed
from attune.model.schema import Checker, with_defaults
from attune.model.secret_fields import as_shown, may_hold_secret
from attune.model.subschemas import applying

OTHERS = "others"
_PREFIX = "p."
_OPTIONS = {"timeout": {"type": "number"}, "on": {"type": "string"}, "retries": {"type": "integer"}}


@dataclass(frozen=True)
class Field:
    name: str
    key: str
    """Its name in the form."""
    types: list[str]
    description: str
    default: str | None
    choices: list[str]
    required: bool
    secret: bool
    has_lines: bool


def fields_of(action: Action) -> list[Field]:
    """The required ones first."""
    schema, fields = as_shown(action.parameters), []
    for name in schema.get("properties", {}):
        if (part := _described(schema, name)).get("readOnly"):
            continue
        types = sorted(declared_types(part) - {"null"})
        choices = part.get("enum") or ([True, False] if types == ["boolean"] else [])
        default = jsontext.as_text(part["default"]) if part.get("default") is not None else None
        field = Field(
            name=name,
            key=_PREFIX + name,
            types=types,
            description=str(part.get("description", "")),
            default=default,
            choices=[jsontext.as_text(each) for each in choices if each is not None],
            required=name in schema.get("required", ()) and default is None,
            secret=may_hold_secret(action.parameters, [name]),
            has_lines=bool({"array", "object"} & set(types))
            or name in action.code_parameters
            or "\n" in (default or ""),
        )
        fields.append(field)
    return sorted(fields, key=lambda field: not field.required)


def request_from(form: Form, action: Action, limits: Limits) -> tuple[dict[str, Any], dict[str, str]]:
    """With what is wrong, by the key of its field. A field that is left empty is left to its default."""
    parameters, errors = dict[str, Any](), dict[str, str]()
    for field in fields_of(action):
        try:
            if text := form.get(field.key):
                parameters[field.name] = _value(text, _described(action.parameters, field.name), field, limits)
        except RefusedError as refusal:
            errors[field.key] = "It is neither JSON nor YAML." if field.secret else str(refusal)
    try:
        others = yamltext.load_mapping(form.get(OTHERS, "").encode(), "The text", limits.depth)
        parameters = typed(others, action.parameters, limits.depth) | parameters
    except RefusedError as refusal:
        errors[OTHERS] = str(refusal)
    options = {
        name: from_text(text, kind, 1) for name, kind in _OPTIONS.items() if (text := form.get(name, "").strip())
    }
    pairs = [pair.partition("=") for pair in form.get("labels", "").replace(",", " ").split()]
    if not all(name and value for name, _, value in pairs):
        errors["labels"] = "Write each as NAME=VALUE."
    options |= {"labels": {name: value for name, _, value in pairs}, "trace": "trace" in form or None}
    return {"action": action.ref, "parameters": parameters, **options}, errors


def errors_in(request: dict[str, Any], action: Action, request_schema: Schema) -> dict[str, str]:
    """For a request that was refused: the reasons that belong beside a field."""
    parameters = with_defaults(request["parameters"], action.parameters)
    keys = {field.name: field.key for field in fields_of(action)}
    found = Checker(action.parameters, "parameter").problems_by_name(parameters)
    options = {name: value for name, value in request.items() if name != "parameters"}
    errors = {keys[name]: text for name, text in found.items() if name in keys}
    return errors | Checker(request_schema, "field").problems_by_name(options)


def _described(schema: Schema, name: str) -> Schema:
    """With what its `$ref` and its `allOf` say."""
    merged: Schema = {}
    for part in applying([schema["properties"][name]], schema, alternatives=False):
        merged = part | merged
    return merged


def _value(text: str, schema: Schema, field: Field, limits: Limits) -> Any:
    if field.types and {"array", "object"} >= set(field.types):
        value = from_text(text, schema, limits.depth)
        return typed(yamltext.load(text.encode(), "The text", limits.depth), schema) if value is text else value
    return from_text(text if "string" in field.types or not field.types else text.strip(), schema, limits.depth)
