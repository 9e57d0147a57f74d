"""The pages in Chromium, as people use them."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from conftest import serious_violations
from playwright.sync_api import expect

LINK_ERROR = (
    "2026-03-04T18:02:11.1234567Z ld: src/gear.cpp.o: undefined reference to `widgets::Spring::tension() const'"
)
HOSTILE = "\"'></textarea></title><script>alert(1)</script><img src=x onerror=alert(2)>"


def row(page, line):
    return page.locator(f'.row[data-line="{line}"]')


def test_from_a_pasted_error_to_a_saved_query_that_outlasts_a_restart(demo, page):
    page.goto(demo.url)
    page.evaluate("text => navigator.clipboard.writeText(text)", LINK_ERROR)
    page.keyboard.press("Control+V")
    expect(page.get_by_label("Query")).to_have_value(LINK_ERROR)
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_contain_text("6 jobs")

    page.locator(".facets").get_by_role("link", name="macos-15 2").click()
    expect(page.locator("#total")).to_contain_text("2 jobs")
    expect(page.locator(".reading")).to_contain_text("matrix.os:macos-15")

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
    page.get_by_label("Matches needed").fill("3")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("Alerts on 3 matches within 1h")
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
def test_each_kind_of_result_is_drawn(demo, page, query, drawn, text):
    page.goto(f"{demo.url}/?q={quote(query)}")
    expect(page.locator(drawn).first).to_be_visible()
    expect(page.locator(".results")).to_contain_text(text)
    assert serious_violations(page) == []


def test_a_stage_is_completed_and_a_group_leads_to_its_rows(demo, page):
    page.goto(demo.url)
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


def test_from_a_red_run_to_the_line_that_is_new(demo, page):
    page.goto(f"{demo.url}/runs/224")
    expect(page.locator(".findings > li").first).to_contain_text("environment runner-image changed")
    page.get_by_role("link", name="See what changed").click()
    expect(page.locator(".changes > li").first).to_contain_text("fails 5 of 5 with 20250105.1.0")
    page.locator(".added .quoted a").first.click()
    expect(page.locator(".row.selected")).to_contain_text("png.h: No such file")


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


def test_the_search_box_completes_and_underlines_by_keyboard(demo, page):
    page.goto(demo.url)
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


def test_bars_cells_and_downloads_lead_to_the_jobs_that_they_count(demo, page):
    page.goto(f"{demo.url}/?q=no space left")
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


def test_one_click_makes_a_known_issue(demo, page):
    page.goto(f"{demo.url}/failures?q=class:link")
    page.get_by_role("button", name="Mark as known").click()
    expect(page.get_by_role("status")).to_contain_text("now a known issue")
    page.goto(f"{demo.url}/runs/103")
    expect(page.locator(".badge.known")).to_be_visible()


def test_the_viewer_folds_selects_and_asks_where_else(demo, page):
    page.goto(f"{demo.url}/runs/103")
    page.get_by_role("link", name="Open the log").click()
    expect(page.locator(".row.telling").first).to_be_in_viewport()
    step = page.get_by_role("button", name="git submodule")
    expect(row(page, 7)).to_have_count(0)
    step.press("Enter")
    expect(row(page, 7)).to_contain_text("Cloning into")
    expect(row(page, 4).locator(".fg6.bold")).to_have_text("git submodule update --init")

    row(page, 7).click()
    page.keyboard.press("Shift+ArrowDown")
    expect(page).to_have_url(re.compile(r"\?lines=7-8$"))
    page.reload()
    expect(page.locator(".row.selected")).to_have_count(2)
    page.locator(".row", has_text="undefined reference").click()
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_contain_text("6 jobs")


def test_a_million_lines_scroll_with_few_rows_on_the_page(empty, page):
    job = empty.ingest("".join(f"turn {line} of the gear\n" for line in range(1, 1_000_001)), conclusion="success")
    page.goto(f"{empty.url}/jobs/{job}")
    expect(row(page, 1)).to_be_in_viewport()
    page.locator(".screen").evaluate("screen => screen.scrollTop = (screen.scrollHeight - screen.clientHeight) / 2")
    expect(row(page, 500_000)).to_be_in_viewport()
    page.locator(".screen").press("End")
    expect(row(page, 1_000_000)).to_be_in_viewport(ratio=0.9)
    assert page.locator(".row").count() < 200

    page.keyboard.press("/")
    page.keyboard.type('"turn 77777"\n')
    expect(page.locator("output")).to_have_text("1 of 11")
    page.keyboard.press("Enter")
    expect(row(page, 777_770).locator("mark")).to_be_in_viewport()


def test_a_match_far_to_the_right_comes_into_sight(empty, page):
    job = empty.ingest(("turn\n" * 400 + "gear " * 300 + "jam spring\n") * 3, conclusion="success")
    page.goto(f"{empty.url}/jobs/{job}?find=spring")
    expect(row(page, 401).locator("mark")).to_be_in_viewport()
    page.goto(f"{empty.url}/jobs/{job}")
    page.get_by_label("Search this log").fill("jam")
    page.keyboard.press("Shift+Enter")
    expect(row(page, 1203).locator("mark")).to_be_in_viewport()


def test_a_live_log_is_followed_to_its_end(empty, page):
    job = empty.send("streams/live", "first\nunfin", job="live")["id"]
    page.goto(f"{empty.url}/jobs/{job}")
    empty.send("streams/live", "ished\n" + "more\n" * 2000)
    expect(row(page, 2002)).to_be_in_viewport()
    empty.send("streams/live", "error: the gears jam\n", end="true", conclusion="failure")
    expect(page.locator(".callout.bad")).to_contain_text("the gears jam")


def test_an_empty_store_takes_a_pasted_page_and_a_dropped_file(empty, page):
    page.goto(empty.url)
    assert serious_violations(page) == []
    page.get_by_label("Or paste").fill((Path(__file__).parent / "../fixtures/page-plain.txt").read_text())
    page.get_by_role("button", name="Explain it").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("failed")

    page.goto(f"{empty.url}/status")
    dropped = page.evaluate_handle("""() => {
        const dropped = new DataTransfer();
        dropped.items.add(new File(["error: the gears jam\\n"], "build.log"));
        dropped.items.add(new File([new Uint8Array([0x1f, 0x8b, 8, 0, 1])], "cut.gz"));
        return dropped;
    }""")
    page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
    expect(page.locator(".callout.good")).to_contain_text("build.log: 1 job is stored")
    expect(page.locator(".callout.bad")).to_contain_text("cut.gz")


def test_a_pasted_address_is_looked_up_and_not_stored_as_a_log(empty, page):
    page.goto(empty.url)
    page.get_by_label("Or paste").fill("https://github.example/acme/app/pull/3\n")
    page.get_by_role("button", name="Explain it").click()
    expect(page.locator(".callout").first).to_contain_text("pull request 3 of acme/app is not stored")


def test_a_paste_too_long_for_an_address_is_searched(empty, page):
    line = " ".join(f"-I/very/long/path/{number}" for number in range(1500))
    empty.ingest(f"{line}\n")
    page.goto(empty.url)
    page.get_by_label("Query").fill(line)
    page.keyboard.press("Enter")
    expect(page.locator(".hits > li")).to_have_count(1)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_axe_finds_nothing_serious_and_no_page_scrolls_sideways(demo, page, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{demo.url}/runs/114")
    linked = [
        page.get_by_role("link", name=name).first.get_attribute("href") for name in ["Open the log", "Where else"]
    ]
    page.goto(f"{demo.url}/runs/212")
    linked += [page.get_by_role("link", name=name).get_attribute("href") for name in ["See what changed", "Where else"]]
    queries = ["", "branch:main", "no space left", "is:failure|rate by matrix.os", "|timeline 1d", "brnach:main"]
    others = ["/runs/114", "/runs/108", "/failures", "/history", "/saved", "/saved/edit?name=infrastructure", "/status"]
    others += ["/tests", "/tests/history?name=Gear.Ratio", "/?q=|tests"]
    for path in [*linked, *others, *(f"/?q={query}" for query in queries)]:
        page.goto(demo.url + path)
        assert serious_violations(page) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    page.evaluate("document.body.append(document.createElement('button'))")
    assert [name for name, _, _ in serious_violations(page)] == ["button-name"]
