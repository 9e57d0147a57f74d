"""Starts the real binary and a real Chromium. `.ci/run` installs what these tests need."""

import json
import os
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

TARGET = Path(__file__).parents[2] / "target"
BINARY = os.environ.get("WHYRED_BINARY", str(TARGET / "debug/whyred"))
AXE = Path(os.environ.get("WHYRED_TOOLS", TARGET / "tools")) / "node_modules/axe-core/axe.min.js"

os.environ["no_proxy"] = "127.0.0.1"
# The limit only keeps a failing test from hanging.
expect.set_options(timeout=30_000)


class Daemon:
    def __init__(self, data, *flags):
        self.data, self.flags = data, flags
        self.start()

    def start(self):
        command = [BINARY, "serve", "--listen", "127.0.0.1:0", "--data", self.data, *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env={})
        self.url = self.process.stdout.readline().split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def send(self, path, body, method="POST", **parameters):
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(urllib.request.Request(url, body.encode(), method=method)) as reply:
            return json.load(reply)

    def ingest(self, text, **fields):
        return self.send("ingest", text, **fields)["files"][0]["jobs"][0]["id"]


@pytest.fixture
def empty(tmp_path):
    daemon = Daemon(tmp_path / "data")
    yield daemon
    daemon.kill()


@pytest.fixture
def demo(tmp_path):
    daemon = Daemon(tmp_path / "data", "--demo")
    yield daemon
    daemon.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Any console error, dialog or request to another host fails the test."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page = context.new_page()
    page.complaints = []
    page.on("console", lambda message: message.type == "error" and page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error.message))
    page.on("dialog", lambda dialog: (page.complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or page.complaints.append(asked.url))
    yield page
    context.close()
    assert page.complaints == []


def serious_violations(page):
    page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run()")["violations"]
    serious = [found for found in violations if found["impact"] in ("serious", "critical")]
    return [(found["id"], found["nodes"][0]["html"], found["nodes"][0]["failureSummary"]) for found in serious]
