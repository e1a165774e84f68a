"""From an action's schema to the fields of a form, and from what was typed in them to a request."""

from dataclasses import dataclass
from typing import Any

from attune.console.visits import Form
from attune.model import jsontext, yamltext
from attune.model.action import Action
from attune.model.errors import RefusedError
from attune.model.limits import Limits
from attune.model.scalars import declared_types, from_text, typed
from attune.model.schema import Checker, with_defaults
from attune.model.secret_fields import as_shown, may_hold_secret
from attune.model.subschemas import Schema, applying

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
    takes_text: bool
    """So what is pasted into it may have lines."""
    empty_key: str | None
    """Of the box that gives it the empty text, where that is not the same as leaving it out."""


def fields_of(action: Action) -> list[Field]:
    """The required ones first."""
    schema, fields = as_shown(action.parameters), []
    for name in schema.get("properties", {}):
        if (part := _described(schema, name)).get("readOnly"):
            continue
        types = sorted(declared_types(part) - {"null"})
        choices = part.get("enum") or ([True, False] if types == ["boolean"] else [])
        default = jsontext.as_text(part["default"]) if part.get("default") is not None else None
        takes_text = "string" in types or not types
        may_be_empty = "" in choices if choices else takes_text and bool(default)
        field = Field(
            name=name,
            key=_PREFIX + name,
            types=types,
            description=str(part.get("description", "")),
            default=default,
            choices=[jsontext.as_text(each) for each in choices if each not in (None, "")],
            required=name in schema.get("required", ()) and default is None,
            secret=may_hold_secret(action.parameters, [name]),
            has_lines=bool({"array", "object"} & set(types))
            or name in action.code_parameters
            or "\n" in (default or ""),
            takes_text=takes_text,
            empty_key=f"empty.{name}" if may_be_empty else None,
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
            elif field.empty_key in form:
                parameters[field.name] = ""
        except RefusedError as refusal:
            errors[field.key] = "It is neither JSON nor YAML." if field.secret else str(refusal)
    try:
        parameters = typed(_others(form, limits), action.parameters, limits.depth) | parameters
    except RefusedError as refusal:
        errors[OTHERS] = str(refusal)
    options = dict[str, Any]()
    for name, kind in _OPTIONS.items():
        try:
            if text := form.get(name, "").strip():
                options[name] = from_text(text, kind, limits.depth)
        except RefusedError as refusal:
            errors[name] = str(refusal)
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


def without_secrets(form: Form, action: Action, limits: Limits) -> Form:
    """What may be put back into a form that was refused."""
    hidden = {field.key for field in fields_of(action) if field.secret}
    try:
        places = [[name] for name in _others(form, limits)]
    except RefusedError:
        places = [[]]
    if any(may_hold_secret(action.parameters, place) for place in places):
        hidden.add(OTHERS)
    return {key: text for key, text in form.items() if key not in hidden}


def _others(form: Form, limits: Limits) -> dict[str, Any]:
    return yamltext.load_mapping(form.get(OTHERS, "").encode(), "The text", limits.depth)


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
    return from_text(text if field.takes_text else text.strip(), schema, limits.depth)
