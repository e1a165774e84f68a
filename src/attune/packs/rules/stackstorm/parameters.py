"""Renders the parameters of a rule's action. This may take any time, so the server calls it in another process."""

from dataclasses import replace

from attune.common import large_values
from attune.common.formats import jsontext
from attune.common.schema.scalars import as_yaml_1_1, declared_types, from_text
from attune.guest.conventions.stackstorm.users import SYSTEM_USER
from attune.model.limits import Limits
from attune.model.packs.action import Action
from attune.model.principal import RULE_USER_PREFIX
from attune.model.rules.evaluation import RenderedRequest
from attune.model.rules.rule import Rule
from attune.packs.formats.stackstorm.templates.defaults import DefaultsRenderer
from attune.packs.formats.stackstorm.templates.scope import Ask, TemplateScope


class _RuleRenderer(DefaultsRenderer):
    """Renders a rule's parameters as it would the action's defaults, which they replace and may name."""

    def _subject(self, name: str) -> str:
        return f"The parameter {name!r}"

    def _circle_message(self, names: list[str]) -> str:
        return f"{self._subject(names[0])} depends on itself. A field of the payload is written `trigger.NAME`."


def render_request(ask: Ask, rule: Rule, action: Action | None, payload: str, limits: Limits) -> RenderedRequest:
    """Returns the request that a rule makes for a payload. Without an `action`, nothing is cast."""
    action = action or _unknown_action(rule.action)
    written = as_yaml_1_1(rule.parameters, action.parameters)
    declared = action.parameters.get("properties", {})
    schemas = {name: part if isinstance(part, dict) else {} for name, part in declared.items()}
    if not action.templated:
        # Its defaults are no templates.
        schemas = {name: part for name, part in schemas.items() if name in written}
    schemas |= {
        name: schemas.get(name, {}) | {"default": value} for name, value in written.items() if value is not None
    }

    scope = TemplateScope(ask, SYSTEM_USER, limits)
    scope.names["trigger"] = jsontext.load(payload)
    scope.names["action_context"] = {
        "user": RULE_USER_PREFIX + rule.name,
        "pack": action.pack,
        "rule": {"name": rule.name.removeprefix(f"{rule.pack}.")},
    }
    as_defaults = replace(action, parameters=action.parameters | {"properties": schemas})
    renderer = _RuleRenderer(as_defaults, {}, scope, ask, limits.depth, {"trigger"}, data_spreads=True)
    values = {name: renderer.value_of(name) for name, value in written.items() if value is not None}

    parameters = {name: value for name, value in values.items() if value is not None}
    for name, value in parameters.items():
        # One of our own actions may declare several types, which StackStorm's casts do not know.
        if isinstance(value, str) and not action.templated and declared_types(schemas[name]) - {"string"}:
            parameters[name] = from_text(value, schemas[name], limits.depth)
    request = RenderedRequest(
        {"action": rule.action, "parameters": parameters},
        frozenset(name for name in parameters if "trigger" in renderer.names_used.get(name, ())),
        [path for path in renderer.secret_paths if path[0] in parameters],
        scope.decrypted_values,
    )
    return request.packed() if large_values.is_large(jsontext.as_text(parameters)) else request


def _unknown_action(ref: str) -> Action:
    pack, _, name = ref.partition(".")
    return Action(pack=pack, name=name, runner_type="", parameters={}, templated=True, code_parameters=["cmd"])
