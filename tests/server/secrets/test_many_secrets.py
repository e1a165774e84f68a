"""Among many secrets, one that changes costs only its own share, and a record tells of them all in one message."""

import base64
import random

import pytest

from attune.crypto.cipher import Keyring
from attune.masking import automaton, matcher
from attune.masking.masker import Masker
from attune.masking.patterns import Patterns
from attune.model.packs.action import Action
from attune.model.secret import Scope
from attune.server.link.secret_resolution import SecretResolver
from attune.server.secrets import store as secret_store

ACTION = Action(pack="demo", name="a", runner_type="shell", parameters={})


def put(store, name, value):
    store.run(store.services.secrets.set(store.principal, Scope.named(None, None), name, value))


@pytest.fixture
def resolve(automation):
    store = automation.store
    resolver = SecretResolver(store.services.key_manager, store.principal.environment.id)
    return lambda action=ACTION: store.read(resolver.for_action, action)


def test_only_the_changed_secret_is_decrypted_and_those_left_out_share_a_warning(automation, resolve, monkeypatch):
    for number in range(20):
        put(automation.store, f"s{number:02}", f"{number:02}" * 30_000)
    assert resolve().warnings == (
        "The secrets s08, s09, s10, s11, s12 and 7 more do not fit in the environment. List fewer under `secrets`.",
    )
    put(automation.store, "s19", "a new value")
    decrypted, decrypt = [], Keyring.decrypt
    monkeypatch.setattr(Keyring, "decrypt", lambda *given: decrypted.append(given[-1]) or decrypt(*given))
    variables = resolve().variables
    assert (variables["SECRET_S19"], variables["SECRET_S00"], decrypted) == ("a new value", "00" * 30_000, ["s19"])


def test_a_secret_that_is_replaced_between_two_statements_is_read_again(automation, resolve, monkeypatch):
    put(automation.store, "token", "the old value")
    in_scope = secret_store.in_scope
    replies = [automation.store.read(in_scope, automation.store.principal.environment.id, "demo", "demo.a")]
    put(automation.store, "token", "the new value")
    monkeypatch.setattr(secret_store, "in_scope", lambda *given: replies.pop() if replies else in_scope(*given))
    assert resolve().variables == {"SECRET_TOKEN": "the new value"}


def test_a_secret_whose_stored_text_is_damaged_is_not_taken_for_one_that_is_being_replaced(automation, resolve):
    put(automation.store, "token", "a value")
    automation.store.change("""UPDATE "key" SET value = 'lost, alas'""")
    assert resolve().variables == {} and "The secret token cannot be decrypted" in resolve().warnings[0]


def test_the_secrets_behind_an_encoded_text_are_found_with_the_patterns_that_are_built(monkeypatch):
    long = base64.b64encode(random.Random(3).randbytes(600)).decode()
    masker = Masker(*matcher.matchers_for(["open sesame", "another one", long]), matcher.token_matcher("~token"))
    masker.prepare()
    monkeypatch.delattr(automaton, "build")
    encoded, wrapped = base64.b64encode(b"me:open sesame").decode(), base64.encodebytes(long.encode()).decode()
    assert masker.secrets_in([encoded, "harmless"]) == ([[0]], ["open sesame"])
    assert masker.secrets_in({"a": f"{wrapped} ~token"}) == ([["a"]], [long, "~token"])


def test_a_changed_secret_gets_an_automaton_of_its_own_and_the_old_value_is_no_longer_masked(monkeypatch):
    chance = random.Random(1)
    old, new, *others = (base64.b64encode(chance.randbytes(1500)).decode() for _ in range(20))
    Masker(*matcher.shared_matchers(frozenset([old, *others]))).prepare()

    sizes, build = [], automaton.build
    monkeypatch.setattr(automaton, "build", lambda given, **how: sizes.append(len(given)) or build(given, **how))
    Masker(*matcher.matchers_for([new])).prepare()
    masker = Masker(*matcher.shared_matchers(frozenset([new, *others])))
    in_base64 = base64.b64encode(new.encode()).decode()
    assert masker.text(f"{old} {new} {others[0]}") == f"{old} ******** ********"
    assert in_base64[:40] not in masker.text(in_base64)
    assert len(sizes) == 2 and sizes[1] <= sizes[0]


@pytest.mark.parametrize("starts_at_once", [2, 100])
def test_a_large_set_of_patterns_finds_exactly_what_is_there(monkeypatch, starts_at_once):
    monkeypatch.setattr("attune.masking.patterns._MOST_STARTS_AT_ONCE", starts_at_once)
    chance = random.Random(2)
    # They share their starts, and some are the start of others.
    patterns = frozenset(b"a" * 30 + bytes(chance.choices(b"ab", k=chance.randint(0, 226))) for _ in range(1000))
    data = b"".join(pattern[: chance.choice([-1, 256])] for pattern in chance.sample(sorted(patterns), 50))
    search = automaton.build(sorted(patterns), for_much_text=False)
    assert sorted(Patterns(patterns).spans(data)) == sorted(search(data))
