"""The answer is in view at once, on any screen and by keyboard."""

from urllib.parse import quote

import pytest
from conftest import everywhere, seen_by, violations
from playwright.sync_api import expect

JAM = "src/gear.c:12:9: error: the gears jam\n"
WORDS = ["gear", "cog", "belt", "cam", "spring", "lever", "wheel", "axle"]
PASTE = [f"  at {one}::{other}() in the module of the {one} and of the {other}" * 2 for one in WORDS for other in WORDS]


def store_paste(daemon):
    """Three jobs have the paste, in a matrix with more jobs."""
    for number, (system, compiler) in enumerate((one, other) for one in ["linux", "mac", "bsd"] for other in "ab"):
        text = f"job {number}\n" + ("\n".join(PASTE) if compiler == "a" else "")
        run = {"repo": "a/app", "run": "1", "branch": "main", "time": "2026-03-01"}
        daemon.ingest(
            text, job=f"build ({system}, {compiler})", conclusion="failure" if compiler == "a" else "success", **run
        )


def search(page, daemon, text):
    page.goto(daemon.url)
    page.get_by_label("Query").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".reading").first).to_contain_text("Read as")


@everywhere
def test_a_runs_page_starts_with_a_line_for_each_failure(unchanged_demo, page):
    page.goto(f"{unchanged_demo.url}/runs/114")
    lines = page.get_by_role("list", name="Failures").get_by_role("listitem")
    expect(lines).to_contain_text(
        ["Needs a look spring_tension", "Has an excuse Gear.Ratio", "Has an excuse fatal error"]
    )
    for line in lines.all():
        expect(line).to_be_in_viewport(ratio=1)
    lines.last.get_by_role("link").click()
    expect(page.get_by_role("heading", name="No space left")).to_be_in_viewport()


def test_a_run_links_its_other_attempts(empty, page):
    run = {"repo": "a/app", "workflow": "CI", "run": "7", "job": "build"}
    first = empty.ingest(JAM, conclusion="failure", **run)
    empty.ingest("fine\n", conclusion="success", attempt=2, **run)
    empty.ingest("the belt slips\n", conclusion="failure", attempt=2, **run | {"job": "lint"})
    empty.ingest("fine again\n", conclusion="success", attempt=3, **run)
    empty.ingest("another repository\n", conclusion="success", attempt=4, **run | {"repo": "b/lib"})
    page.goto(f"{empty.url}/runs/{first}")
    attempts = page.get_by_role("navigation", name="Attempts").get_by_role("link")
    expect(attempts).to_have_text(["Attempt 1", "Attempt 2", "Attempt 3"])
    page.get_by_role("link", name="failed Attempt 3").click()
    # The job that failed in the second attempt was not run again.
    expect(page.get_by_role("heading", level=1)).to_contain_text("1 job failed")
    expect(page.locator(".heading .facts")).to_contain_text("attempt 3")
    page.get_by_role("link", name="failed Attempt 1").click()
    expect(page.locator(".overview")).to_contain_text("the gears jam")


def test_a_grid_of_one_axis_fits_the_screen_and_keeps_its_failures(empty, page):
    jobs = [{"job": f"test (packages/part-{part})", "conclusion": "success", "text": f"{part}\n"} for part in range(50)]
    jobs += [{"job": "test (packages/zeta)", "conclusion": "failure", "text": JAM}]
    empty.load(job | {"run": "1"} for job in jobs)
    page.goto(f"{empty.url}/runs/1")
    box = page.locator(".grid").bounding_box()
    assert box["width"] > 500 and box["height"] < 800
    expect(page.locator(".tiles li", has_text="zeta")).to_contain_text("failed")


@everywhere
def test_after_a_long_paste_the_hits_are_in_view_and_the_tools_work(empty, page):
    store_paste(empty)
    search(page, empty, "\n".join(PASTE))
    expect(page.locator("#total")).to_contain_text("3 jobs")
    expect(page.locator(".hits h3").first).to_be_in_viewport()
    page.locator(".facets").get_by_role("link", name="mac 1").click()
    expect(page.locator("#total")).to_contain_text("1 job")
    page.get_by_role("link", name="Remove matrix.1:=mac").click()
    expect(page.locator("#total")).to_contain_text("3 jobs")
    page.get_by_role("link", name="Save query").click()
    assert "axle::axle()" in page.get_by_label("Query").input_value()


def test_a_long_query_can_be_downloaded_and_paged(empty, page):
    page.expected_errors = ["400"]
    empty.load({"job": f"part {part}", "text": "\n".join([str(part), *PASTE])} for part in range(25))
    search(page, empty, "\n".join(PASTE))
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON Lines").click()
    assert len(download.value.path().read_text().splitlines()) == 25
    page.get_by_role("link", name="Next page").click()
    expect(page.locator(".hits > li")).to_have_count(5)
    # Opened by itself, a link lacks the query that it narrows, and must not show other jobs.
    page.goto(empty.url + page.locator(".only").first.get_attribute("href"))
    expect(page.locator("main")).to_contain_text("only works on that query's page")


def test_the_pasted_lines_that_rule_everything_out_are_named(empty, page):
    store_paste(empty)
    empty.ingest("a line of another job\n")
    search(page, empty, "\n".join(["a line of another job", "", *PASTE]))
    expect(page.locator(".callout")).to_have_text(
        "line 1 rules everything out: without a line of another job the query finds 3 jobs"
    )
    expect(page.locator(".callout")).to_be_in_viewport()
    search(page, empty, "\n".join([*PASTE[:20], "$ make -j4", *PASTE[20:], "any ideas?"]))
    expect(page.locator(".callout")).to_have_text(["no job has line 21, $ make -j4", "no job has line 66, any ideas?"])


@seen_by("desktop", "firefox")
@pytest.mark.parametrize(
    ("path", "chart"), [("/?q=is:failure", ".histogram svg"), ("/runs/114", ".grid table"), ("/history", ".history")]
)
def test_a_chart_is_one_tab_stop_with_arrow_keys_inside(unchanged_demo, page, path, chart):
    page.goto(unchanged_demo.url + path)
    links, focused = page.locator(f"{chart} a"), page.locator(f"{chart} a:focus")
    links.first.focus()
    page.keyboard.press("ArrowRight")
    expect(links.nth(1)).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(focused).to_have_count(0)
    page.keyboard.press("Tab")
    expect(links.nth(1)).to_be_focused()


SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll(".scrolls")]
    .filter((box) => box.scrollWidth > Math.min(box.clientWidth, screen.width)).map((box) => box.outerHTML.slice(0, 200))"""


@pytest.mark.parametrize(("page", "scheme"), [("desktop", "light"), ("phone", "dark")], indirect=["page"])
def test_axe_finds_nothing_and_no_page_or_table_scrolls_sideways(demo, page, scheme):
    page.expected_errors = ["404"]
    wide = [(f"{one} of many", other) for one in WORDS for other in WORDS[:5]]
    run = {"repo": "example/wide", "run": "900", "conclusion": "success", "time": "2020-01-01"}
    demo.load(run | {"job": f"wide ({one}, {other})", "text": f"{one} {other}\n"} for one, other in wide)
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{demo.url}/runs/114")
    names = ["Open the log", "Where else", "See what changed", "Delete…"]
    linked = [page.get_by_role("link", name=name).first.get_attribute("href") for name in names]
    linked += [linked[0] + "?lines=3-5&find=gear", page.locator(".cell.cancelled a").get_attribute("href")]
    page.goto(f"{demo.url}/failures?q=no space left")
    linked += [page.locator(".ranked h3 a").get_attribute("href")]
    queries = ["", "no space left", "is:failure|rate by matrix.os, branch", "|timeline 1d", "brnach:main", "|tests"]
    queries += ["|steps", "error|patterns", "is:failure|stats sum(duration), p95(duration) by job"]
    others = ["/runs/114", "/runs/900", "/failures", "/history", "/saved", "/saved/edit?name=infrastructure", "/status"]
    others += ["/tests", "/tests/history?name=Gear.Ratio", "/login", "/none"]
    for path in [*linked, *others, *(f"/?q={quote(query)}" for query in queries)]:
        page.goto(demo.url + path)
        assert violations(page) == [], path
        assert page.evaluate(SIDEWAYS) == [], path
    page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert [name for name, _, _ in violations(page)] == ["button-name"]
