"""Starts the real binary and real browsers. `.ci/run` installs what these tests need."""

import functools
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

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
# Each kind of visitor has a browser and that browser's options.
VISITORS = {
    "desktop": ("chromium", DESKTOP),
    "phone": ("chromium", {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}),
    "firefox": ("firefox", DESKTOP),
}


def seen_by(*visitors):
    """Runs a test once for each of these visitors. Other tests get a desktop's Chromium."""
    return pytest.mark.parametrize("page", visitors, indirect=True)


everywhere = seen_by(*VISITORS)


def whyred(data, *arguments):
    command = [BINARY, "--data", data, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, env={}).stdout.strip()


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
        with urllib.request.urlopen(urllib.request.Request(url, body.encode() or None, method=method)) as reply:
            return json.load(reply)

    def ingest(self, text, **fields):
        return self.send("ingest", text, **fields)["files"][0]["jobs"][0]["id"]

    def get(self, path, **parameters):
        return self.send(path, "", method="GET", **parameters)

    def load(self, jobs):
        """Stores many jobs at once. Each has its log under `text`, beside the parameters of the ingest route."""
        folder = self.data.with_name("logs")
        folder.mkdir(exist_ok=True)
        rows = []
        for number, job in enumerate(jobs):
            (folder / f"{number}.log").write_text(job["text"])
            rows.append({"path": f"{number}.log", **{name: job[name] for name in job if name != "text" and job[name]}})
        (folder / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        whyred(self.data, "ingest", "--manifest", folder / "manifest.jsonl")

    def token(self, *flags):
        return whyred(self.data, "token", "create", *flags)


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


@pytest.fixture(scope="session")
def unchanged_demo(tmp_path_factory):
    """The demo for all tests that only read."""
    daemon = Daemon(tmp_path_factory.mktemp("demo") / "data", "--demo")
    yield daemon
    daemon.kill()


@pytest.fixture(scope="session")
def launch():
    with sync_playwright() as playwright:

        @functools.cache
        def browser(name):
            if name == "firefox":
                # This channel drives a stock Firefox, through WebDriver BiDi.
                return playwright.firefox.launch(channel="moz-firefox", executable_path=shutil.which("firefox-esr"))
            return playwright.chromium.launch(executable_path=shutil.which("chromium"))

        yield browser


@pytest.fixture
def page(launch, request):
    """Any console error, dialog or request to another host fails the test, unless it is a response that was expected."""
    browser, options = VISITORS[getattr(request, "param", "desktop")]
    context = launch(browser).new_context(**options)
    page = context.new_page()
    page.complaints, page.expected_errors = [], []
    page.on("console", lambda message: message.type == "error" and page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error.message))
    page.on("dialog", lambda dialog: (page.complaints.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda asked: asked.url.startswith("http://127.0.0.1:") or page.complaints.append(asked.url))
    yield page
    context.close()
    assert [text for text in page.complaints if not any(error in text for error in page.expected_errors)] == []


def row(page, line):
    return page.locator(f'.row[data-line="{line}"]')


def sign_in(page, daemon, token):
    page.goto(f"{daemon.url}/login")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def load_pages_anew_on_back(page):
    """Playwright loses track of a page that Firefox restores from its cache, and an unload listener rules that out."""
    page.add_init_script("addEventListener('unload', () => {})")


def clipboard(page):
    """Pastes into a field, which takes no permission."""
    page.evaluate(
        "document.body.appendChild(Object.assign(document.createElement('textarea'), {id: 'pasted'})).focus()"
    )
    page.keyboard.press("Control+V")
    field = page.locator("#pasted")
    expect(field).not_to_have_value("")
    text = field.input_value()
    field.evaluate("field => field.remove()")
    return text


def violations(page):
    """Returns all that axe-core finds, however slight."""
    page.evaluate(AXE.read_text() + ";0")
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
    return [(one["id"], one["nodes"][0]["html"], one["nodes"][0]["failureSummary"]) for one in found]
