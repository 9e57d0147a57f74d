"""Signing in, in a real browser; and the API against its own description."""

import subprocess
import sys
from pathlib import Path

from conftest import violations, whyred
from playwright.sync_api import expect


def test_signing_in_leads_on_to_the_page_that_was_asked_for(demo, page):
    sender, reader = (whyred(demo.data, "token", "create", scope, "--scope", scope) for scope in ("ingest", "read"))
    page.goto(f"{demo.url}/?q=no+space+left")
    assert violations(page) == []
    for token, complaint in [("guess", "not one of this daemon's"), (sender, "read scope")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    page.get_by_label("Token").fill(f" {reader} ")
    page.keyboard.press("Enter")
    expect(page.locator("mark").first).to_be_visible()
    assert page.evaluate("document.cookie") == ""

    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").fill(reader)
    page.locator("[name=next]").evaluate("input => input.value = '//other.example/'")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert page.url == f"{demo.url}/"
    whyred(demo.data, "token", "revoke", "read")
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.expected_errors = ["401"]


def test_schemathesis_finds_no_server_error_and_no_departure_from_the_document(demo, tmp_path):
    whyred(demo.data, "token", "create")
    # The run would come to revoke any other token.
    header = f"Authorization: Bearer {(demo.data / 'daemon.token').read_text()}"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{demo.url}/api/v1/openapi.json"]
    command += ["--header", header, "--max-examples", "25", "--seed", "1", "--no-color"]
    # No schema can say which texts are queries, names or times. And a tail never ends.
    command += ["--exclude-checks", "positive_data_acceptance", "--exclude-path", "/api/v1/tail"]
    ran = subprocess.run(command, check=False, capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout[-6000:]
