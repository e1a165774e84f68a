"""How one execution's output is kept secret: what is masked in it, and the key that seals it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from attune.model import jsontext
from attune.model.errors import size_text
from attune.model.execution import Outcome
from attune.model.secret import is_too_short, too_short_warning
from attune.model.secret_fields import texts_in
from attune.model.worker import Assignment
from attune.secrets.finder import MOST_SPELLED_OUT, Finder, shared_finder, token_finder
from attune.secrets.masking import Masker
from attune.secrets.sealing import DataKey

_NOTHING = Finder(())


@dataclass(slots=True)
class Protection:
    masker: Masker
    key: DataKey | None = None
    warnings: tuple[str, ...] = ()
    has_secrets: bool = False
    """Besides its token, which is of no use by the time that a file is stored."""
    _learnt: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        fields, warnings = assignment.secret_fields, []
        stored = shared_finder(assignment.grant.values)
        own = Finder(text for value in fields.values() for text in _texts(value)) if fields else _NOTHING
        finders = stored, own, token_finder(assignment.token_part)
        if fields:
            warnings = [too_short_warning(name) for name, value in fields.items() if _has_short_text(value)]
        if stored.size > MOST_SPELLED_OUT or own.size > MOST_SPELLED_OUT:
            warnings.append(
                f"Its secrets are past {size_text(MOST_SPELLED_OUT)}, so the largest are masked only as they are, and"
                " not in other spellings."
            )
        key = DataKey(assignment.uuid, assignment.data_key) if assignment.data_key else None
        return cls(
            Masker(*finders), key, (*assignment.grant.warnings, *warnings), bool(fields or assignment.grant.values)
        )

    def learn(self, secret: str) -> None:
        """One that the action has come by since it started."""
        if secret not in self._learnt:
            self._learnt.add(secret)
            self.has_secrets = True
            self.masker.learn(Finder([secret]))

    def sealed(self, kind: str, text: str) -> str:
        return self.key.seal_text(kind, text) if self.key else text

    def outcome(self, outcome: Outcome) -> Outcome:
        """As it may be stored. Its result has been masked already."""
        if outcome.error is None and self.key is None:
            return outcome
        error = outcome.error and self.sealed("error", self.masker.text(outcome.error))
        return replace(outcome, error=error, result=outcome.result and self.sealed("result", outcome.result))


def _texts(value: Any) -> list[str]:
    """A mapping or a list is masked as a whole, as a shell gets it, and value by value."""
    whole = [jsontext.as_text(value)] if isinstance(value, (dict, list)) else []
    return [*whole, *texts_in(value)]


def _has_short_text(value: Any) -> bool:
    return any(text.strip() and is_too_short(text) for text in texts_in(value))
