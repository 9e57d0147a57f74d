"""Adding logs on the pages, and taking them out again."""

from pathlib import Path

from conftest import everywhere, seen_by, sign_in, violations, whyred
from playwright.sync_api import expect

JAM = "src/gear.c:12:9: error: the gears jam\n"


def test_an_empty_store_takes_a_pasted_page_and_a_dropped_file(empty, page):
    page.goto(empty.url)
    assert violations(page) == []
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


@everywhere
def test_upload_messages_come_into_view_and_stay(empty, page, tmp_path):
    empty.ingest("fine\n")
    page.goto(f"{empty.url}/status")
    page.set_viewport_size({"width": page.viewport_size["width"], "height": 400})
    file = tmp_path / "build.gz"
    file.write_bytes(b"\x1f\x8b\x08\x00\x01")
    picker = page.locator("[type=file]")
    picker.set_input_files(file)
    expect(page.locator(".upload .callout.bad")).to_be_in_viewport(ratio=0.9)
    # A browser reports no change if the file that is chosen is the one that the input still has.
    expect(picker).to_have_value("")
    file.write_text(JAM)
    picker.set_input_files(file)
    expect(page.locator(".upload .callout.good")).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".upload .callout.bad")).to_contain_text("build.gz")
    page.get_by_role("link", name="1 job").click()
    expect(page.locator(".hits")).to_contain_text("build.gz")


def test_a_dropped_folder_gives_the_jobs_that_the_command_gives(empty, page, tmp_path):
    folder = tmp_path / "logs_7"
    stamp = "2026-03-04T18:02:1{}.0000000Z "
    steps = {"1_Set up job.txt": "Current runner version: '2.320.0'\n", "2_Run make.txt": f"##[error]{JAM}"}
    for number, job in enumerate(["build (linux)", "build (é" + ", a long value" * 7 + ")"]):
        (folder / job).mkdir(parents=True)
        for position, (name, text) in enumerate(steps.items()):
            (folder / job / name).write_text(stamp.format(2 * number + position) + text)
    (folder / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    page.goto(empty.url)
    box = page.locator(".drop").bounding_box()
    drag = {
        "x": box["x"] + 20,
        "y": box["y"] + 20,
        "data": {"items": [], "files": [str(folder)], "dragOperationsMask": 1},
    }
    devtools = page.context.new_cdp_session(page)
    for kind in ["dragEnter", "dragOver", "drop"]:
        devtools.send("Input.dispatchDragEvent", drag | {"type": kind})
    expect(page.get_by_role("heading", level=1)).to_contain_text("2 jobs")
    whyred(tmp_path / "by-command", "ingest", folder)
    listing = ["search", "| steps | count by job, name", "--format", "csv"]
    assert whyred(empty.data, *listing) == whyred(tmp_path / "by-command", *listing)


@seen_by("desktop", "phone")
def test_a_stray_paste_is_not_stored_or_can_be_deleted(empty, page):
    page.goto(empty.url)
    page.get_by_label("Or paste").fill("hello")
    page.get_by_role("button", name="Explain it").click()
    expect(page.get_by_role("status")).to_contain_text("it was not stored")
    assert empty.get("status")["jobs"] == 0

    other = empty.ingest(JAM)
    page.goto(f"{empty.url}/status")
    page.get_by_label("Or paste").fill("hello\nworld")
    page.get_by_role("button", name="Explain it").click()
    page.get_by_role("link", name="Delete…").click()
    page.get_by_role("button", name="Delete 1 job for good").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Deleted 1 job")
    assert [hit["id"] for hit in empty.get("search")["hits"]] == [other]


def test_an_upload_after_the_session_has_ended_says_so(empty, page):
    page.expected_errors = ["401"]
    sign_in(page, empty, empty.token("--scope", "admin"))
    page.context.clear_cookies()
    page.get_by_label("Or paste").fill(JAM * 2)
    page.get_by_role("button", name="Explain it").click()
    expect(page.locator(".callout.bad")).to_have_text("pasted: you are signed out; reload the page to sign in")
