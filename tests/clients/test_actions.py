"""The pages offer what their visitor may do, and say what became of it."""

import json
import re

import pytest
from conftest import Daemon, everywhere, seen_by, sign_in, whyred
from playwright.sync_api import expect

JAM = "src/gear.c:12:9: error: the gears jam\n"
WRITE_CONTROLS = re.compile("^(Save query|New query|Edit|Mark as known|Undo|Delete…|Explain it)$")


def offered_controls(page, daemon):
    page.goto(f"{daemon.url}/failures?q=no space left")
    paths = [
        page.locator(".ranked h3 a").get_attribute("href"),
        "/?q=gear",
        "/failures",
        "/saved",
        "/status",
        "/runs/114",
    ]
    offered = set()
    for path in paths:
        page.goto(daemon.url + path)
        offered |= set(page.locator("a, button, summary").filter(has_text=WRITE_CONTROLS).all_inner_texts())
        offered |= {"Edit"} if page.locator("a[href^='/saved/edit']").count() else set()
    return offered


def test_each_token_is_offered_only_what_it_may_do(demo, page):
    cases = [
        (["--scope", "read"], set()),
        (["--scope", "read", "--scope", "ingest"], {"Explain it"}),
        (["--scope", "admin", "--repo", "example/*"], {"Explain it", "Delete…"}),
        (["--scope", "admin"], {"Save query", "New query", "Edit", "Mark as known", "Undo", "Delete…", "Explain it"}),
    ]
    for flags, expected in cases:
        sign_in(page, demo, demo.token(*flags))
        assert offered_controls(page, demo) == expected, flags


def test_an_anonymous_reader_can_sign_in_and_return(tmp_path, page):
    (tmp_path / "config.toml").write_text('[access]\nanonymous = ["read"]\n')
    daemon = Daemon(tmp_path / "data", "--demo", "--config", tmp_path / "config.toml")
    try:
        assert offered_controls(page, daemon) == set()
        page.get_by_role("link", name="Sign in").click()
        page.get_by_label("Token").fill(daemon.token("--scope", "admin"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("link", name="Delete…")).to_be_visible()
        assert page.url == f"{daemon.url}/runs/114"
    finally:
        daemon.kill()


@seen_by("desktop", "firefox")
def test_back_shows_no_private_page_after_signing_out(empty, page):
    page.expected_errors = ["401"]
    job = empty.ingest("a private line\n", job="private")
    sign_in(page, empty, empty.token())
    page.goto(f"{empty.url}/jobs/{job}")
    page.get_by_role("link", name="Explain the run").click()
    page.get_by_role("button", name="Sign out").click()
    for path in ["runs", "jobs"]:
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.go_back()
        expect(page.locator("[name=next]")).to_have_value(re.compile(f"^/{path}/"))
        expect(page.locator("body")).not_to_contain_text("private")


def put(daemon, name, **fields):
    daemon.send(f"saved/{name}", json.dumps({"query": "jam"} | fields), method="PUT")


def test_a_stale_form_neither_overwrites_nor_revives_nor_deletes_a_query(empty, page):
    page.expected_errors = ["409"]
    put(empty, "jam")
    page.goto(f"{empty.url}/saved/edit?name=jam")
    put(empty, "jam", remedy="Oil it")
    page.get_by_label("Description").fill("Mine")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("someone has changed jam since you opened it")
    expect(page.locator("dl")).to_contain_text("Oil it")
    expect(page.get_by_label("Description")).to_have_value("Mine")
    assert empty.get("saved/jam")["remedy"] == "Oil it"
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert empty.get("saved/jam")["description"] == "Mine"

    page.goto(f"{empty.url}/saved/edit?name=jam")
    put(empty, "jam", description="Newer")
    page.get_by_text("Delete this query").click()
    page.get_by_role("button", name="for good").click()
    expect(page.get_by_role("alert")).to_contain_text("It was not deleted")

    whyred(empty.data, "saved", "rm", "jam")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("someone has deleted or renamed jam")
    assert empty.get("saved") == {"saved": []}


def test_a_renamed_query_keeps_its_users_and_its_alert(empty, page):
    page.expected_errors = ["409"]
    put(empty, "jam", alert={})
    put(empty, "user", query="saved:JAM is:failure | count by job")
    empty.ingest(JAM)
    while not empty.get("alerts")["alerts"][0]["firing"]:
        page.wait_for_timeout(100)
    before = empty.get("alerts")["alerts"][0]
    page.goto(f"{empty.url}/saved/edit?name=jam")
    for name, role, text in [("user", "alert", "choose another name"), ("gears", "status", "saved:gears")]:
        page.get_by_label("Name").fill(name)
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role(role)).to_contain_text(text)
    queries = {saved["name"]: saved["query"] for saved in empty.get("saved")["saved"]}
    assert queries == {"gears": "jam", "user": "saved:gears is:failure | count by job"}
    assert empty.get("alerts")["alerts"] == [before | {"name": "gears"}]


@everywhere
def test_a_known_issue_is_made_edited_and_undone_from_its_failure(empty, page):
    job = empty.ingest(JAM, conclusion="failure")
    page.goto(f"{empty.url}/failures")
    for field, text, left in [("Remedy", "", []), ("Description", "Mine", ["Mine"])]:
        page.get_by_role("button", name="Mark as known").click()
        expect(page.get_by_role("status")).to_contain_text("now a known issue")
        page.get_by_role("link", name="Back to the failure").click()
        page.get_by_role("link", name="Edit").click()
        page.get_by_label(field).fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".heading .badge.known")).to_be_visible()
        assert empty.get(f"runs/{job}/explain")["runs"][0]["failures"][0]["verdict"]["kind"] == "known"
        page.get_by_text("Undo").click()
        page.get_by_role("button", name="It is no known issue").click()
        expect(page.get_by_role("button", name="Mark as known")).to_be_visible()
        assert [saved["description"] for saved in empty.get("saved")["saved"] if not saved["issue"]] == left
        assert len(empty.get("saved")["saved"]) == len(left)
    put(empty, empty.get("saved")["saved"][0]["name"], query="another fault")
    page.get_by_role("button", name="Mark as known").click()
    expect(page.get_by_role("status")).to_contain_text("now a known issue")


@pytest.mark.parametrize(
    "path",
    [
        "/failures?limit=many",
        "/failures?sort=size",
        "/failures?q=|count",
        "/history?skip=-1",
        "/?q=a&q=b",
        "/?q=a&cursor=x",
        "/download?q=is:purple",
        "/download?format=xls",
        "/saved/save",
        "/runs/%ff",
        "/?q=https://github.com/a/b/pull/1",
        "/?q=NOT FOUND",
        "/runs/1",
        "/status",
    ],
)
def test_messages_do_not_speak_of_flags_headers_or_deserialising(with_one_job, page, path):
    page.expected_errors = ["Failed to load resource"]
    page.goto(with_one_job.url + path)
    messages = page.locator(".blank p, .callout, .findings").all_inner_texts()
    assert messages, "the page has no message"
    jargon = r"--[a-z]|whyred (ingest|explain|serve)|header|eseriali|invalid digit|variant|UTF-8|`|\bnext\b|sort,"
    assert not re.search(jargon, "\n".join(messages))


@pytest.fixture(scope="module")
def with_one_job(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("one") / "data")
    daemon.ingest(JAM, run="1")
    daemon.ingest("NOT FOUND\n")
    yield daemon
    daemon.kill()
