"""The console's pages of rules and events. Only what needs the scripts runs in a browser."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support import packs
from support.browser import PHONE, answer, chromium, fill, press, signed_in, watched_context
from support.console import buttons, hidden_fields, links, visitor, words
from support.product import Machine

PACK = {
    "pack.yaml": "ref: ops",
    "actions/backup.yaml": "parameters: {host: {type: string}, password: {type: string, secret: true}}",
    "actions/backup.sh": "true",
    "rules/nightly.yaml": """
        description: <script>alert(1)</script>
        schedule: "0 2 1 1 *"
        timezone: Europe/Berlin
        overlap: allow
        action: ops.backup
        parameters: {host: db7, password: the-password}
    """,
    "rules/orphan.yaml": "schedule: '@yearly'\naction: absent.act",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Machine(tmp_path_factory.mktemp("automation"))) as machine:
        packs.install(server := machine.serve(), PACK)
        yield server
        assert "Traceback" not in machine.log


@pytest.fixture
def admin(server):
    return visitor(server, server.token)


def apply(server, name, **keys):
    return server.call("POST", "/rules", {"name": name, "action": "core.noop"} | keys)


def emit(server, event_type, payload):
    return server.call("POST", "/event-log", {"type": event_type, "payload": payload}, wait=100)


def test_a_rule_shows_its_schedule_and_hides_its_secret(admin):
    page = admin.get("/rules/ops.nightly")
    assert "At 02:00 on January 1 (Europe/Berlin)" in words(page)
    assert words(page).count("-01-01 02:00:00 CET") == 5
    assert "host: db7" in words(page) and "password: ********" in words(page) and "the-password" not in page.text
    assert "<script>alert" not in page.text and "<script>alert(1)</script>" in words(page)
    assert "/rules?pack=ops" in links(admin.get("/packs"))


def test_a_schedule_whose_zone_the_server_lacks_has_a_page_that_says_so(server, admin):
    apply(server, "elsewhere", schedule="@yearly")
    server.machine.sql("UPDATE rule SET default_timezone = 'Mars/Olympus' WHERE name = 'elsewhere'")
    assert "There is no time zone 'Mars/Olympus'" in words(admin.get("/rules/elsewhere"))
    assert re.search("elsewhere broken.*@yearly", words(admin.get("/rules?q=elsewhere")))


def test_each_visitor_has_only_the_buttons_that_work(server, admin):
    def offered(path, role, **terms):
        return buttons(visitor(server, server.token_for(role, **terms)).get(path).raise_for_status())

    assert offered("/rules/ops.nightly", "viewer") == []
    assert offered("/rules/ops.nightly", "operator") == ["Try it"]
    assert offered("/rules/ops.nightly", "operator", grants=["events"]) == ["Disable", "Fire now", "Try it"]
    assert "Remove" not in buttons(page := admin.get("/rules/ops.nightly")) and "install the pack without" in words(
        page
    )
    assert "Fire now" not in buttons(page := admin.get("/rules/ops.orphan"))
    assert "Its action, absent.act, is not installed." in words(page)
    assert "ops.orphan broken Its action, absent.act" in words(admin.get("/"))


def test_a_form_that_is_sent_twice_fires_replays_or_emits_once(server, admin):
    def send_twice(page, address, **typed):
        form = hidden_fields(admin.get(page)) | typed
        first, second = (admin.post(address, data=form).headers["location"] for _ in range(2))
        anew = admin.post(address, data=hidden_fields(admin.get(page)) | typed).headers["location"]
        assert first == second != anew
        return first

    tick = send_twice("/rules/ops.nightly", "/rules/ops.nightly/run")
    assert f"Replay ofevent #{tick.rpartition('/')[2]}" in words(admin.get(send_twice(tick, f"{tick}/replay")))
    assert len(server.call("GET", "/event-log", rule="ops.nightly")["items"]) == 4
    emitted = send_twice("/events/new", "/events/new", type="typed", payload="disk: sda\nfull: 97")
    assert server.call("GET", emitted.replace("events", "event-log"))["payload"] == {"disk": "sda", "full": 97}


def test_an_event_says_what_each_rule_made_of_it_and_an_execution_names_its_cause(server, admin):
    apply(server, "größe", event="disk.*")
    apply(server, "picky", event="disk.full", **{"if": "event.percent > 99"})
    event = emit(server, "disk.full", {"percent": 90, "token": "the-token"})
    (execution,) = (each["execution"] for each in event["outcomes"] if each["execution"])
    for path in f"/events/{event['id']}", "/events?type=disk.*", "/rules/picky":
        assert "if is false: event.percent > 99." in words(admin.get(path)), path
    assert f"/executions/{execution}" in links(page := admin.get(f"/events/{event['id']}"))
    assert "the-token" in words(page) and "the-token" in words(admin.get(f"/rules/picky/test?event={event['id']}"))
    assert words(admin.get("/executions?rule=größe")).count("core.noop") == 1
    assert "No rule listened for it." in words(admin.get(f"/events/{emit(server, 'unheard', {})['id']}"))

    sender = visitor(server, server.token_for("operator", grants=["events"]))
    assert "only an admin sees it" in words(page := sender.get(f"/events/{event['id']}"))
    assert "the-token" not in page.text and buttons(page) == ["Replay"]
    for path in "/events/%d/payload.json", "/events/new?like=%d", "/rules/picky/test?event=%d":
        assert sender.get(path % event["id"]).status_code == 403, path

    assert f"by the rule größe, for event #{event['id']} (disk.full)" in words(admin.get(f"/executions/{execution}"))
    removed = admin.post("/rules/größe/remove", data={"csrf": admin.csrf}, follow_redirects=True)
    assert "Removed the rule größe" in words(removed) and "Removed" not in words(admin.get("/rules"))
    for table in "event_outcome WHERE event_id", "event WHERE id":
        server.machine.sql(f"DELETE FROM {table} = {event['id']}")
    assert f"größe (removed), for event #{event['id']} (pruned)" in words(admin.get(f"/executions/{execution}"))


def test_a_generated_secret_counts_once_it_is_stored_and_is_replaced_only_on_confirmation(server, admin):
    def store(**typed):
        return admin.post("/rules/hooked/secret", data={"csrf": admin.csrf} | typed, follow_redirects=True)

    def status_with(secret):
        return visitor(server).post(address, headers={"Authorization": f"Bearer {secret}"}, json={}).status_code

    apply(server, "hooked", webhook="bearer")
    address = re.search(r"Address(\S+)", words(admin.get("/rules/hooked")))[1]
    generated = re.search(r">(\w+)</textarea>", admin.get("/rules/hooked/secret?generate=1").text)[1]
    assert address == f"{server.url}/hooks/default/hooked" and status_with(generated) == 401
    assert "Stored the secret of hooked" in words(page := store(secret=generated)) and generated not in page.text
    assert store(secret="unconfirmed").status_code == 409
    assert (
        "is one line" in words(page := store(secret="two\nlines-long", replaces="on")) and "lines-long" not in page.text
    )
    assert status_with(generated) == 202
    assert "can be guessed" in words(store(secret="short\n", replaces="on"))
    assert [status_with(generated), status_with("short")] == [401, 202]


def test_a_thousand_items_and_a_huge_payload_make_a_small_page_with_the_error_first(server, admin):
    apply(server, "many", event="many", each="event.numbers", **{"if": "1 / item < 0"})
    event = emit(server, "many", {"numbers": list(range(999, -1, -1)), "padding": "x" * 3_000_000})
    page = admin.get(path := f"/events/{event['id']}")
    assert len(page.text) < 60_000 and "only its start is shown" in words(page)
    assert words(page).index("item 999 error") < words(page).index("item 0 no match")
    assert "951 to 999 of 999" in words(admin.get(f"{path}?outcome=no_match&start=950"))
    assert "no match ×999" in words(admin.get("/events?type=many"))  # noqa: RUF001
    assert len(admin.get(f"{path}/payload.json").json()["padding"]) == 3_000_000


def test_a_confined_token_and_another_environment_see_only_their_own(server, admin):
    apply(server, "echoing", event="echo", action="core.echo", parameters={"message": "hello"})
    event = emit(server, "echo", {})
    confined = visitor(server, server.token_for("operator", allow=["core.echo"]))
    paths = "/", "/rules", "/rules/echoing", "/packs", f"/executions/{event['outcomes'][0]['execution']}"
    for page in (confined.get(path).raise_for_status() for path in paths):
        assert "ops" not in words(page) and not any(address.startswith("/events") for address in links(page))
    assert [confined.get(path).status_code for path in ("/rules/ops.nightly", "/events")] == [404, 403]

    server.call("POST", "/environments", {"name": "staging"})
    assert "There is no rule yet" in words(admin.get("/env/staging/rules"))
    apply(staging := server.using(environment="staging"), "echoing", event="echo")
    reply = admin.post("/env/staging/rules/echoing/disable", data={"csrf": admin.csrf})
    assert reply.headers["location"] == "/env/staging/rules/echoing"
    assert [each.call("GET", "/rules/echoing")["enabled"] for each in (server, staging)] == [True, False]
    there = emit(staging, "echo", {})["id"]
    assert admin.get(f"/events/{there}").headers["location"] == f"/env/staging/events/{there}"


@pytest.mark.parametrize(
    ("event_type", "payload", "cause"),
    [
        ("two words", "{}", "may hold only letters"),
        ("schedule.due", "{}", "Only Attune makes"),
        ("fine", '{"unclosed": 1', "line 1"),
        ("fine", '"\\ud800"', "lone surrogate"),
        ("fine", "[" * 5000, "nested deeper"),
        ("fine", " ", "is blank"),
    ],
    ids=range(6),
)
def test_a_refused_event_comes_back_with_the_cause_and_what_was_typed(admin, event_type, payload, cause):
    reply = admin.post("/events/new", data={"csrf": admin.csrf, "type": event_type, "payload": payload})
    assert reply.status_code == 422 and cause in words(reply)
    assert f'value="{event_type}"' in reply.text and payload.strip() in words(reply)


def test_a_trial_shows_the_start_of_large_parameters(server, admin):
    apply(server, "wordy", event="say", action="core.echo", parameters={"message": "{{ event.word * 20000 }}"})
    reply = admin.post("/rules/wordy/test", data={"csrf": admin.csrf, "payload": "word: 'la,'"})
    assert "It would start core.echo" in words(reply) and '"parameters":{"message":"la,la,' in words(reply)


def test_on_a_phone_a_rule_is_tried_sees_its_event_arrive_and_is_removed(server):
    message = {"message": "{{ event.host }}"}
    apply(server, "tried", event="try", action="core.echo", parameters=message, **{"if": "event.level == 'high'"})
    with chromium() as browser, watched_context(browser, server, **PHONE) as context:
        (page := signed_in(context, server)).goto("/rules/tried/test")
        for typed, shown in {
            "{level: high": "line 1",
            "level: low": "It would start nothing",
            "level: high\nhost: the-private-host": '"message": "the-private-host"',
        }.items():
            fill(page, Payload=typed)
            press(page, "Try")
            expect(page.locator("#trial")).to_contain_text(shown)
            assert page.get_by_label("Payload").input_value() == typed
        assert "the-private-host" not in str(page.evaluate("history.state"))

        page.goto("/rules/tried")
        emit(server, "try", {"level": "low"})
        expect(page.locator(".outcomes")).to_contain_text("no match")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        assert "Remove the rule tried in the environment default?" in answer(page, "Remove", yes=False)
        answer(page, "Remove")
        expect(page.locator("[data-note]")).to_contain_text("Removed the rule tried")
