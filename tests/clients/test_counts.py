"""Each number on the pages means what it says."""

import json
import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import pytest
from conftest import Daemon, sign_in, whyred
from playwright.sync_api import expect

FOLLOW_COUNTED_LINKS = Path(__file__).with_name("counted_links.js").read_text()
QUERIES = [
    "",
    "timeout",
    "is:failure",
    "is:cancelled OR is:timed_out",
    "is:failure since:9d -branch:main",
    "is:failure | count by job",
    "| count by run | limit 12",
    "| count by repo, matrix.1 | limit 40",
    "is:failure | rate by matrix",
    "is:failure | timeline 1w by repo | limit 30",
    "is:failure | count by verdict, blame",
    "is:failure | count by test | limit 20",
    "is:failure | count by repo | count by count",
    "is:failure | where duration > 1m | stats max(duration) by branch",
    r"/exit code (?<code>\d+)/ | count by code",
    "timeout | lines | count by repo | limit 10",
    "timeout | patterns | limit 10",
    "is:failure | tests | count by conclusion",
]
JAM = "src/gear.c:12:9: error: the gears jam\n"


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def confusable_jobs():
    """Jobs whose names and values are parts of one another, or differ only in case, in several repositories."""
    chance = random.Random(22)
    names = ["Test 4", "Test 40", "test 4", "build", "build (linux, gcc)", "build (linux, g*)", "build (Linux, gcc)"]
    names += [
        "build (mac, gcc)",
        "build (mac, clang)",
        "rebuild (linux, gcc)",
        "rebuild (mac, gcc)",
        "shard (1)",
        "shard (2)",
    ]
    branches = ["main", "main", "Main", "fix", "fix-2", "a,b", "x y", "=z", "old", "new", None]
    faults = [JAM, "error: timeout after 30 s\n", "TAP version 13\nok 1 - spin\nnot ok 2 - brake\n1..2\n"]
    for number in range(1, 21):
        repo = chance.choice(["acme/app", "acme/app", "Acme/App", "acme/app-2", "other/app", None])
        run = {"repo": repo, "run": number % 7 and str(number), "branch": chance.choice(branches), "workflow": "CI"}
        run |= {"sha": f"{number:07}", "time": number % 9 and days_ago(number + 0.5)}
        for attempt in [1, 2] if number % 5 == 0 else [1]:
            for name in chance.sample(names, 9 if attempt == 1 else 3):
                conclusion = chance.choice(["success"] * 3 + ["failure"] * 3 + ["cancelled", "timed_out"])
                text = f"job {name} of run {number}.{attempt}\n" + chance.choice(["timeout is 30 s\n", ""])
                if conclusion in ("failure", "timed_out"):
                    text += chance.choice(faults) + f"Process completed with exit code {chance.choice([1, 2])}.\n"
                job = {"job": name, "conclusion": conclusion, "duration": str(chance.randint(5, 200)), "text": text}
                yield run | job | {"attempt": run["run"] and attempt}


def follow_all(page, daemon):
    """Returns how many links of each kind were followed. It goes on to each listed run, failure and test."""
    page.goto(f"{daemon.url}/status")
    paths = [f"/?q={quote(query)}" for query in QUERIES]
    paths += ["/?q=timeout&rows=branch&columns=none", "/?view=runs&q=matrix.1:*", "/saved", "/tests", "/status"]
    paths += [
        "/failures",
        "/failures?q=since:9d",
        "/failures?q=repo:*app&sort=jobs",
        "/tests?q=branch:main",
        "/history",
    ]
    followed = Counter()
    for path in paths:
        found = page.evaluate(FOLLOW_COUNTED_LINKS, path)
        assert [link for link in found["results"] if link["shown"] != link.get("opened")] == [], path
        followed.update(link["kind"] for link in found["results"])
        paths += [further for further in found["further"] if further not in paths]
    return followed


def test_every_link_that_shows_a_count_opens_a_page_with_that_count(empty, page):
    empty.load(confusable_jobs())
    for name, query in [("jam", "the gears jam | count by job"), ("slow", "is:failure | where duration > 1m")]:
        empty.send(f"saved/{name}", json.dumps({"query": query}), method="PUT")
    followed = follow_all(page, empty)
    assert len(followed) == 9 and min(followed.values()) >= 2, followed


@pytest.mark.skipif("WHYRED_CORPUS" not in os.environ, reason="it needs the unpacked corpus")
def test_the_same_holds_for_the_corpus(tmp_path, page):
    folders = [Path(os.environ["WHYRED_CORPUS"], name) for name in ["job-logs", "as-saved", "run-pages"]]
    whyred(tmp_path / "data", "ingest", *folders)
    daemon = Daemon(tmp_path / "data")
    try:
        followed = follow_all(page, daemon)
        print(followed)
        assert followed["cell"] > 0
    finally:
        daemon.kill()


def failed(repo, run, days, text=JAM, **fields):
    job = {"repo": repo, "run": str(run), "job": "build", "time": days_ago(days), "sha": f"{run:07}"}
    return job | {"conclusion": "failure", "text": f"compiling {repo} {run}\n{text}"} | fields


def test_a_period_leaves_first_seen_as_it_is_and_a_failures_page_keeps_the_filter(empty, page):
    empty.load([failed("a/app", 1, 40), failed("a/app", 2, 0.5), failed("b/lib", 3, 60), failed("b/lib", 4, 0.1)])
    page.goto(f"{empty.url}/failures?q=repo:a/app since:1w&sort=jobs")
    page.get_by_role("link", name="24 hours").click()
    expect(page.get_by_label("Query")).to_have_value("repo:a/app since:1d")
    expect(page.locator("[aria-current=true]")).to_have_text(["Jobs", "24 hours"])
    expect(page.locator(".ranked .facts")).to_contain_text(f"1 job in 1 run first seen {days_ago(40)[:10]}")

    page.get_by_role("link", name="the gears jam").click()
    expect(page.locator(".heading .facts")).to_contain_text("1 job in 1 run")
    expect(page.locator("main")).not_to_contain_text("b/lib")
    page.get_by_role("link", name="Count all of its jobs").click()
    expect(page.locator(".heading .facts")).to_contain_text(f"4 jobs in 4 runs first seen {days_ago(60)[:10]}")
    expect(page.locator(".card .facts")).to_contain_text("b/lib")


def test_a_badge_describes_all_jobs_of_a_failure(empty, page):
    # The newest job is the first with this failure in its own repository, and the oldest has passed on a re-run.
    jobs = [failed("a/app", run, 9 - run) for run in range(1, 6)]
    jobs += [failed("a/app", 1, 7.9, "fine\n", attempt=2, conclusion="success")]
    jobs += [failed("b/lib", 6, 2, "fine\n", conclusion="success"), failed("b/lib", 7, 1)]
    empty.load(jobs)
    page.goto(f"{empty.url}/failures")
    expect(page.locator(".ranked .badge")).to_have_text(["recurring", "1 of 6 flaky", "compile"])
    assert "recurring, 1 of 6 flaky · 6 jobs" in whyred(empty.data, "failures")
    page.goto(f"{empty.url}/failures?q=repo:b/lib")
    expect(page.locator(".ranked .badge")).to_have_text(["new", "compile"])


def test_lone_logs_of_one_commit_are_called_neither_new_nor_recurring(empty, page):
    siblings = [failed("a/app", part, 1 / part, job=f"part {part}", sha="abcdef0") | {"run": None} for part in (1, 2)]
    empty.load([failed("a/app", 9, 5, "fine\n", conclusion="success"), *siblings])
    page.goto(f"{empty.url}/failures")
    expect(page.locator(".ranked .facts")).to_contain_text("2 jobs in 2 runs")
    expect(page.locator(".ranked .badge")).to_have_text(["compile"])


def test_the_chart_of_an_old_failure_goes_on_until_today(empty, page):
    empty.load([failed("a/app", 1, 50), failed("a/app", 2, 45)])
    page.goto(f"{empty.url}/failures")
    expect(page.locator(".trend")).to_have_accessible_name(
        f"From {days_ago(50)[:10]} to {days_ago(0)[:10]}: 2 jobs in the first half, 0 jobs in the second"
    )
    page.get_by_role("link", name="the gears jam").click()
    expect(page.locator(".histogram .ends span").last).to_have_text(days_ago(0)[:10])


def test_a_run_without_a_date_does_not_take_the_time_of_its_upload(empty, page):
    job = empty.ingest(JAM, repo="a/app", run="1", job="build", conclusion="failure")
    for path in ["/", "/?q=jam", f"/runs/{job}", f"/jobs/{job}", "/failures"]:
        page.goto(empty.url + path)
        expect(page.locator(".facts").first).to_contain_text("no date, added 20")
    for path in ["/?q=| count by job", "/failures?q=since:1d", "/tests"]:
        page.goto(empty.url + path)
        expect(page.locator("main")).to_contain_text("1 job here has no date")
    page.goto(f"{empty.url}/status")
    expect(page.locator(".figures")).to_contain_text("Newest jobno date")
    page.goto(f"{empty.url}/history")
    expect(page.locator("thead")).to_contain_text("#1 no date")
    empty.ingest(JAM, repo="a/app", run="1", job="build", time="2026-03-01")
    page.goto(f"{empty.url}/runs/{job}")
    expect(page.locator(".facts")).to_have_text("a/app run #1 2026-03-01 00:00")


def test_a_limited_token_is_told_that_its_source_is_failing(tmp_path, page):
    # Nothing listens on this port.
    source = '[[github]]\nrepos = ["acme/app", "other/secret"]\napi_url = "http://127.0.0.1:1"\ntoken = "x"\n'
    (tmp_path / "config.toml").write_text(source)
    daemon = Daemon(tmp_path / "data", "--config", tmp_path / "config.toml")
    try:
        sign_in(page, daemon, daemon.token("--repo", "acme/app"))
        while "acme/app is failing" not in page.goto(f"{daemon.url}/status").text():
            assert daemon.process.poll() is None
            page.wait_for_timeout(200)
        expect(page.locator(".callout.bad")).to_contain_text("github:acme/app is failing")
        for untrue_or_private in ["No source", "Disk", "secret"]:
            expect(page.locator("main")).not_to_contain_text(untrue_or_private)
    finally:
        daemon.kill()
