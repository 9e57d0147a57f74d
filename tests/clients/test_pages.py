"""The main paths through the pages, as people take them."""

import json
import re
from urllib.parse import quote

import pytest
from conftest import everywhere, load_pages_anew_on_back, seen_by, violations
from playwright.sync_api import expect

LINK_ERROR = (
    "2026-03-04T18:02:11.1234567Z ld: src/gear.cpp.o: undefined reference to `widgets::Spring::tension() const'"
)
HOSTILE = "\"'></textarea></title><script>alert(1)</script><img src=x onerror=alert(2)>"


@everywhere
def test_from_a_pasted_error_to_a_saved_query_that_outlasts_a_restart(demo, page):
    load_pages_anew_on_back(page)
    page.goto(demo.url)
    page.get_by_label("Query").fill(LINK_ERROR)
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_contain_text("6 jobs")

    page.locator(".facets").get_by_role("link", name="macos-15 2").click()
    expect(page.locator("#total")).to_contain_text("2 jobs")
    expect(page.locator(".reading")).to_contain_text("matrix.os:=macos-15")

    page.locator(".hits h3 a").first.click()
    expect(page.locator(".row.selected")).to_contain_text("undefined reference to")
    expect(page.locator(".row.selected mark").first).to_be_in_viewport()
    page.go_back()

    page.get_by_role("link", name="Save query").click()
    page.get_by_label("Name").fill("spring-link")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("saved:spring-link")
    demo.kill()
    demo.start()
    page.goto(f"{demo.url}/saved")
    page.get_by_role("link", name="Run spring-link").click()
    expect(page.locator("#total")).to_contain_text("2 jobs")

    page.goto(f"{demo.url}/saved")
    page.get_by_role("link", name="Edit spring-link").click()
    page.get_by_label("Alert on new matches").check()
    page.get_by_label("Matches needed").press("ArrowUp")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("Alerts on 2 matches within 1h")
    page.get_by_role("link", name="Edit spring-link").click()
    page.get_by_text("Delete this query").click()
    page.get_by_role("button", name="for good").click()
    expect(page.get_by_role("status")).to_contain_text("deleted")
    expect(page.locator("main")).not_to_contain_text("spring-link")


@pytest.mark.parametrize(
    ("query", "drawn", "text"),
    [
        ("is:failure | rate by time(3d), matrix.compiler", ".line-chart .series-2 circle", "rate per 3 days"),
        ("| steps | stats p95(duration) by name, time(1d)", ".line-chart .series-4 circle", "p95(duration) per day"),
        ("error | patterns", ".groups .bar rect", "Process completed with exit code <*>."),
        ("is:failure | stats sum(duration) as wasted, distinct(run)", ".figures b", "wasted"),
        ("early EOF | lines", ".hits.lines mark", "fatal: early EOF"),
        ("class:link | steps", ".groups .bar rect", "Run cmake --build build"),
        ("is:failure | where duration > 1w", ".nothing", "The stages leave no job"),
    ],
)
def test_each_kind_of_result_is_drawn(unchanged_demo, page, query, drawn, text):
    page.goto(f"{unchanged_demo.url}/?q={quote(query)}")
    expect(page.locator(drawn).first).to_be_visible()
    expect(page.locator(".results")).to_contain_text(text)
    assert violations(page) == []


def test_a_stage_is_completed_and_a_group_leads_to_its_rows(unchanged_demo, page):
    page.goto(unchanged_demo.url)
    box = page.get_by_label("Query")
    for typed, offered in [(r"/exit code (?<code>\d+)/ | sta", "stats"), ("ma", "max("), ("dur", "duration)")]:
        box.press_sequentially(typed)
        page.get_by_role("option", name=offered).first.click()
    box.press_sequentially("by cod")
    page.get_by_role("option", name="code").click()
    expect(box).to_have_value(r"/exit code (?<code>\d+)/ | stats max(duration) by code ")
    page.keyboard.press("Enter")
    page.locator(".groups").get_by_role("link", name="139").click()
    expect(page.locator(".hits > li")).to_have_count(2)


@everywhere
def test_from_a_red_run_to_the_line_that_is_new(unchanged_demo, page):
    page.goto(f"{unchanged_demo.url}/runs/224")
    expect(page.locator(".findings > li").first).to_contain_text("environment runner-image changed")
    page.get_by_role("link", name="See what changed").click()
    expect(page.locator(".changes > li").first).to_contain_text("fails 5 of 5 with 20250105.1.0")
    page.locator(".added .quoted a").first.click()
    expect(page.locator(".row.selected")).to_contain_text("png.h: No such file")
    expect(page.locator(".row.selected")).to_be_in_viewport()


@everywhere
def test_from_the_failures_to_a_commit_and_to_a_test(unchanged_demo, page):
    page.goto(f"{unchanged_demo.url}/failures")
    page.get_by_role("link", name="30 days").click()
    page.get_by_role("link", name="Gear.Ratio").click()
    page.get_by_role("link", name="Open the log").click()
    page.locator(".heading").get_by_role("link", name="Explain the run").click()
    page.locator(".heading").get_by_role("link", name="History").click()
    page.get_by_label("Branch").select_option("main")
    page.get_by_role("button", name="Show").click()
    page.locator("small", has_text="red since").get_by_role("link").first.click()
    page.get_by_text("1 failed test").click()
    page.locator(".notes").get_by_role("link", name="Gear.Ratio").click()
    expect(page.get_by_role("heading", name="Outcomes")).to_be_visible()


def test_hostile_text_stays_text_on_every_page(empty, page):
    fields = {"repo": HOSTILE, "workflow": HOSTILE, "branch": HOSTILE, "run": "1", "conclusion": "failure"}
    log = f"##[group]Run {HOSTILE}\nshell: bash\n##[endgroup]\n\x1b[31m##[error]error: {HOSTILE}\n"
    log += f"not ok 1 - {HOSTILE}\n"
    job = empty.ingest(log, job=f"{HOSTILE} (a)", **fields, **{"matrix.os": HOSTILE})
    other = empty.ingest("fine\n", job=f"{HOSTILE} (b)", **fields, **{"matrix.os": "plain"})
    saved = {"query": "script", "description": HOSTILE, "remedy": HOSTILE, "issue": f"https://example.com/{HOSTILE}"}
    empty.send("saved/hostile", json.dumps(saved), method="PUT")
    page.goto(f"{empty.url}/failures")
    failure = page.locator(".ranked h3 a").first.get_attribute("href")

    paths = ["/", "/?q=script", "/?q=|count by job", f"/?q={HOSTILE}", f"/runs/{job}", f"/jobs/{job}?find={HOSTILE}"]
    paths += [f"/delete?run={job}", f"/history?branch={HOSTILE}x&picked=true", f"{failure}?q=script"]
    paths += [f"/jobs/{job}/diff", f"/jobs/{job}/diff?against={other}"]
    stages = ["script | lines", "script | patterns", "| steps", "| tests", "/error: (?<x>.*)/ | count by time(1d), x"]
    paths += [f"/?q={quote(query)}" for query in stages]
    page.goto(f"{empty.url}/tests")
    paths += ["/tests", page.locator(".ranked h3 a").first.get_attribute("href")]
    for path in [*paths, "/failures", failure, "/history", "/saved", "/saved/edit?name=hostile"]:
        page.goto(empty.url + path)
        expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
        expect(page.locator("img, script:not([src])")).to_have_count(0)
    page.goto(empty.url)
    page.keyboard.type("branch:")
    expect(page.get_by_role("option")).to_contain_text("<script>")


@seen_by("desktop", "firefox")
def test_the_search_box_completes_and_underlines_by_keyboard(unchanged_demo, page):
    page.goto(unchanged_demo.url)
    page.get_by_label("Query").focus()
    for typed, suggestion in [("matrix.c", "matrix.compiler:"), ("cl", "clang++")]:
        page.keyboard.type(typed)
        expect(page.get_by_role("option")).to_have_text([re.compile(f"^{re.escape(suggestion)}")])
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
    page.keyboard.type("is:purple")
    expect(page.get_by_label("Query")).to_have_value("matrix.compiler:clang++ is:purple")
    expect(page.locator(".mirror u")).to_have_text("purple")

    page.get_by_label("Query").fill("branch:mxyz jam")
    for _ in "xyz jam":
        page.keyboard.press("ArrowLeft")
    page.keyboard.type("a")
    page.get_by_role("option", name="main").click()
    expect(page.get_by_label("Query")).to_have_value("branch:main jam")


def test_bars_cells_and_downloads_lead_to_the_jobs_that_they_count(unchanged_demo, page):
    page.goto(f"{unchanged_demo.url}/?q=no space left")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().count("No space left") == 5
    page.locator('.histogram a[aria-label*="2 failed"]').first.click()
    expect(page.locator("#total")).to_contain_text("2 jobs")
    page.go_back()
    page.get_by_label("Rows").select_option("branch")
    page.get_by_label("Columns").select_option("none")
    page.get_by_role("button", name="Draw").click()
    page.locator(".tiles li", has_text="main").get_by_role("link").click()
    expect(page.locator("#total")).to_contain_text("3 jobs")


def test_a_page_shows_its_hits_before_its_total(page, empty):
    name = "build (linux, {})".format
    empty.load({"text": f"gear {number} jams\n", "job": name(number % 3), "run": str(number)} for number in range(100))
    held = []
    page.route(lambda url: url == f"{empty.url}/?", lambda route: held.append(route))
    page.goto(f"{empty.url}/?q=jams&count=later", wait_until="commit")
    expect(page.locator("#total")).to_contain_text("counting…")
    expect(page.locator("#total")).to_contain_text("At least")
    expect(page.locator(".hits > li")).to_have_count(20)
    expect(page.locator(".facets, .histogram")).to_have_count(0)
    first_link = page.locator(".hits a").first
    first_link.focus()

    held.pop().continue_()
    expect(page.locator("#total")).to_contain_text("100 jobs")
    expect(first_link).to_be_focused()
    assert violations(page) == []
    completed = page.locator(".results").inner_text()
    page.goto(f"{empty.url}/?q=jams&count=all")
    assert page.locator(".results").inner_text() == completed


def test_a_total_that_cannot_be_fetched_leaves_a_link(page, empty):
    empty.load({"text": f"gear {number} jams\n"} for number in range(100))
    page.expected_errors.append("ERR_FAILED")
    page.route(lambda url: url == f"{empty.url}/?", lambda route: route.abort())
    page.goto(f"{empty.url}/?q=jams&count=later")
    expect(page.locator("#total")).to_contain_text("not counted: whyred does not answer")
    page.get_by_role("link", name="Count all").click()
    expect(page.locator("#total")).to_contain_text("100 jobs")
