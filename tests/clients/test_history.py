"""The history page names the commits that the run pages name."""

import pytest
from conftest import seen_by
from playwright.sync_api import expect


def store(daemon, runs, job="build", **fields):
    """Each letter is a run on the commit of that letter, and a capital is a failure. Returns the id of each job."""
    jobs = []
    for day, letter in enumerate(runs, 1):
        text = f"run {day} of {job}\n" + ("src/gear.c:1:2: error: the gears jam\n" if letter.isupper() else "")
        run = {"repo": "a/app", "workflow": "CI", "branch": "main", "run": day, "time": f"2026-03-{day:02}"} | fields
        conclusion = "failure" if letter.isupper() else "success"
        jobs.append(daemon.ingest(text, job=job, sha=letter.lower() * 7, conclusion=conclusion, **run))
    return jobs


@pytest.mark.parametrize(
    ("runs", "green", "red"),
    [
        ("abCDB", "bbbbbbb", "ccccccc"),
        ("abcADE", "ccccccc", "ddddddd"),
        ("aBCaD", "aaaaaaa", "bbbbbbb"),
        ("aBCDb", "bbbbbbb", "ccccccc"),
        ("abBC", "bbbbbbb", "a later run of bbbbbbb"),
    ],
)
def test_a_second_run_of_a_commit_does_not_make_it_the_first_red_one(empty, page, runs, green, red):
    store(empty, runs)
    page.goto(f"{empty.url}/history")
    expect(page.locator("tbody small")).to_have_text([f"red since {red}", f"last green {green}"])
    newest_run = page.locator("thead a").first
    start = page.locator("tbody td", has=page.locator(".start")).first.evaluate("cell => cell.cellIndex")
    expect(page.locator("thead th").nth(start)).to_contain_text(red[-7:])
    newest_run.click()
    expect(page.locator(".findings")).to_contain_text(f"Last green {green} (")
    expect(page.locator(".findings")).to_contain_text(f"first red {red} (")


def test_an_unknown_branch_or_workflow_shows_no_other_without_saying_so(empty, page):
    page.expected_errors = ["404"]
    store(empty, "aB")
    store(empty, "cd", repo="b/lib", branch="trunk", workflow="Check")
    for unknown in ["branch=gone", "branch=main&workflow=gone"]:
        assert page.goto(f"{empty.url}/history?repo=a/app&{unknown}").status == 404
        expect(page.locator(".callout")).to_contain_text("gone")
        expect(page.locator("table")).to_have_count(0)
    page.get_by_label("Repository").select_option("b/lib")
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".callout")).to_contain_text(
        "on the branch main is stored. This is the workflow Check on trunk"
    )
    expect(page.locator("thead")).to_contain_text("ddddddd")


@seen_by("desktop", "phone")
def test_the_commits_stay_in_view_above_many_jobs(empty, page):
    run = {"repo": "a/app", "conclusion": "success"}
    empty.load(
        run
        | {
            "run": str(day),
            "sha": f"{day:07}",
            "time": f"2026-03-{day:02}",
            "job": f"part {part}",
            "text": f"{day} {part}",
        }
        for day in range(1, 17)
        for part in range(40 if day == 1 else 1)
    )
    page.goto(f"{empty.url}/history")
    page.get_by_role("rowheader", name="part 39").scroll_into_view_if_needed()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.get_by_role("rowheader", name="part 39")).to_be_in_viewport()
    for commit in ["0000016", "0000001"]:
        expect(page.get_by_role("link", name=commit)).to_be_in_viewport(ratio=1)


def test_logs_without_a_name_or_a_repository_are_not_taken_for_a_streak(empty, page):
    store(empty, "aB")
    for conclusion in ["success", "failure"]:
        empty.ingest(f"a lone log: {conclusion}\n", conclusion=conclusion)
    page.goto(f"{empty.url}/history")
    expect(page.get_by_label("Repository")).to_have_value("a/app")
    page.goto(f"{empty.url}/history?repo=(none)")
    expect(page.get_by_role("rowheader")).to_have_text("unnamed jobs")
    expect(page.locator("tbody .start")).to_have_count(0)


def test_runs_without_a_date_go_by_their_numbers(empty, page):
    for run, conclusion in [(3, "success"), (1, "success"), (10, "failure"), (2, "failure")]:
        fields = {"repo": "a/app", "job": "build", "run": run, "sha": f"{run:07}", "conclusion": conclusion}
        empty.ingest(f"run {run}: error: the gears jam\n", **fields)
    page.goto(f"{empty.url}/history")
    expect(page.locator("tbody small")).to_have_text(["red since 0000010", "last green 0000003"])
    # The order of adding would make run 10 the first red one of run 2.
    page.goto(f"{empty.url}/runs/2")
    expect(page.locator(".findings")).not_to_contain_text("first red")
