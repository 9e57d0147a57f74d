"""The log viewer."""

import re
from urllib.parse import parse_qs, urlsplit

from conftest import clipboard, everywhere, load_pages_anew_on_back, row, seen_by, sign_in
from playwright.sync_api import expect


def numbered(first, last):
    return "\n".join("" if line % 10 == 0 else f"turn {line} of the gear" for line in range(first, last + 1))


def actions_log(*steps, start=0):
    """Each step is its command and its lines. Every line is a second after the one before."""
    lines = []
    for command, printed in steps:
        lines += [f"##[group]Run {command}", "shell: bash", "##[endgroup]", *printed]
    stamps = (f"2026-03-04T18:{second // 60:02}:{second % 60:02}.0000000Z" for second in range(start, 3600))
    return "".join(f"{stamp} {line}\n" for line, stamp in zip(lines, stamps))


def scroll_to_line(page, line):
    page.locator(".screen").evaluate("(screen, line) => screen.scrollTop = 20 * (line - 10)", line)


def point_at(page, line, from_left):
    box = row(page, line).locator("samp").bounding_box()
    page.mouse.move(box["x"] + from_left, box["y"] + 10, steps=2)


@everywhere
def test_the_viewer_folds_selects_and_asks_where_else(unchanged_demo, page):
    page.goto(f"{unchanged_demo.url}/runs/103")
    page.get_by_role("link", name="Open the log").click()
    page.locator(".viewer").scroll_into_view_if_needed()
    expect(page.locator(".row.telling").first).to_be_in_viewport()
    step = page.get_by_role("button", name="git submodule")
    expect(row(page, 7)).to_have_count(0)
    step.press("Enter")
    expect(row(page, 7)).to_contain_text("Cloning into")
    expect(row(page, 4).locator(".fg6.bold")).to_have_text("git submodule update --init")

    row(page, 7).locator("a").click()
    page.keyboard.press("Shift+ArrowDown")
    expect(page).to_have_url(re.compile(r"\?lines=7-8$"))
    page.reload()
    expect(page.locator(".row.selected")).to_have_count(2)
    page.locator(".row", has_text="undefined reference").locator("a").click()
    page.keyboard.press("Enter")
    expect(page.locator("#total")).to_contain_text("6 jobs")


@seen_by("desktop", "firefox")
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


@everywhere
def test_steps_show_their_durations_and_lines_their_times_on_request(empty, page):
    log = actions_log(("make " + "--flag " * 40, ["turn"] * 72), ("make test", ["##[error]the gears jam"]))
    page.goto(f"{empty.url}/jobs/{empty.ingest(log, conclusion='failure')}?lines=79")
    expect(page.get_by_role("button", name="--flag").get_by_text("1m15s")).to_be_in_viewport(ratio=1)
    expect(row(page, 79).locator("time")).to_be_hidden()
    page.get_by_label("Times").check()
    page.reload()
    expect(row(page, 79).locator("time")).to_have_text("18:01:18")
    expect(row(page, 79).locator("time")).to_be_in_viewport()


@everywhere
def test_long_lines_wrap_on_request_and_the_link_to_a_whole_line_is_in_sight(empty, page):
    lines = [f"line {line} " + "gear " * (line % 7 * 40) + "end" for line in range(1, 3001)]
    lines[1499] = "cut " + "x" * 9000
    page.goto(f"{empty.url}/jobs/{empty.ingest(chr(10).join(lines), conclusion='success')}?lines=1500")
    expect(page.get_by_role("link", name="the whole line")).to_be_in_viewport(ratio=0.9)
    page.get_by_label("Wrap").check()
    expect(row(page, 1500).locator("a").first).to_be_in_viewport()
    screen = page.locator(".screen")
    assert screen.evaluate("screen => screen.scrollWidth <= screen.clientWidth")

    # The text moves by just as much as was scrolled, although rows of unknown height enter and leave.
    drift = screen.evaluate("""async (screen) => {
        let worst = 0;
        for (let turn = 0; turn < 60; turn += 1) {
            const { top } = screen.getBoundingClientRect();
            const seen = [...screen.querySelectorAll(".row")].find((row) => row.getBoundingClientRect().bottom > top);
            const before = seen.getBoundingClientRect().top;
            screen.scrollTop -= 100;
            await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
            if (seen.isConnected) worst = Math.max(worst, Math.abs(seen.getBoundingClientRect().top - before - 100));
        }
        return worst;
    }""")
    assert drift <= 2
    screen.press("End")
    expect(row(page, 3000)).to_be_in_viewport(ratio=0.9)
    screen.press("Home")
    expect(row(page, 1)).to_be_in_viewport(ratio=0.9)


@seen_by("desktop", "firefox")
def test_dragging_over_lines_while_scrolling_copies_them_all(empty, page):
    job = empty.ingest(numbered(1, 9000) + "\n", conclusion="success")
    for last in [1035, 1503, 8005]:
        page.goto(f"{empty.url}/jobs/{job}")
        scroll_to_line(page, 943)
        point_at(page, 943, 0)
        page.mouse.down()
        point_at(page, 945, 30)
        scroll_to_line(page, last)
        point_at(page, last, 400)
        page.mouse.up()
        expect(page.locator(".selection p")).to_have_text(f"Lines 943-{last}")
        page.keyboard.press("Control+C")
        if last > 1035:
            page.get_by_role("button", name="Copy lines").click()
            expect(page.locator(".selection p")).to_contain_text("copied")
        assert clipboard(page) == numbered(943, last)


@everywhere
def test_a_range_is_chosen_without_a_keyboard_and_copied_with_its_link(empty, page):
    long_line = "##[error]" + "x" * 9000
    job = empty.ingest(f"{numbered(1, 504)}\n{long_line}\n{numbered(506, 900)}\n", conclusion="success")
    page.goto(f"{empty.url}/jobs/{job}?lines=501")
    press = "tap" if page.viewport_size["width"] < 700 else "click"
    for target in [page.get_by_role("button", name="Select to"), row(page, 507).locator("a")]:
        getattr(target, press)()
    expected = f"{numbered(501, 504)}\nError: {'x' * 9000}\n{numbered(506, 507)}"
    for button, text in [("Copy lines", expected), ("Copy link", f"{empty.url}/jobs/{job}?lines=501-507")]:
        getattr(page.get_by_role("button", name=button), press)()
        expect(page.locator(".selection p")).to_contain_text(
            "link is copied" if "link" in button else "7 lines are copied"
        )
        assert clipboard(page) == text


def test_selected_lines_are_copied_by_key_even_without_the_clipboard_api(empty, page):
    page.add_init_script("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    page.goto(f"{empty.url}/jobs/{empty.ingest(numbered(1, 900), conclusion='success')}?lines=3-704")
    page.locator(".screen").press("Control+c")
    expect(page.locator(".selection p")).to_have_text("702 lines are copied.")
    assert clipboard(page) == numbered(3, 704)


@everywhere
def test_a_linked_line_is_in_sight_below_a_tall_heading_and_after_back_and_reload(empty, page):
    load_pages_anew_on_back(page)
    error = "src/gear.c:1:2: error: " + "the gears jam and " * 12
    log = actions_log(("configure", ["check"] * 300), ("make", ["turn"] * 500 + [error] + ["turn"] * 300))
    fields = {f"matrix.axis{axis}": "a rather long value" for axis in range(12)}
    job = empty.ingest(log, job="A job with a long name " * 4, conclusion="failure", **fields)
    page.goto(f"{empty.url}/runs/{job}")
    page.locator(".quoted").get_by_role("link", name="807").click()
    number = row(page, 807).locator("a")
    expect(number).to_be_in_viewport(ratio=0.9)
    page.get_by_role("button", name="Unfold all").click()
    scroll_to_line(page, 100)
    page.wait_for_function("() => history.state?.top < 200")
    page.reload()
    expect(number).to_be_in_viewport(ratio=0.9)
    page.get_by_role("link", name="Where else?").click()
    expect(page.locator("#total")).to_contain_text("1 job")
    page.go_back()
    expect(number).to_be_in_viewport(ratio=0.9)


def test_a_cancelled_job_opens_at_its_cancelled_step_and_names_its_culprit(empty, page):
    run = {"repo": "a/app", "run": "1"}
    broken = actions_log(("make", ["turn"] * 200 + ["src/gear.c:1:2: error: the gears jam"]))
    empty.ingest(broken, job="build (linux)", conclusion="failure", **run)
    stopped = ("make", ["turn"] * 200 + ["##[error]The operation was canceled."])
    log = actions_log(stopped, ("upload the logs", ["sent"] * 100), start=1)
    page.goto(f"{empty.url}/jobs/{empty.ingest(log, job='build (mac)', conclusion='cancelled', **run)}")
    expect(page.locator(".row", has_text="The operation was canceled")).to_be_in_viewport()
    expect(page.locator(".cause")).to_contain_text("probably because build (linux) failed")
    page.locator(".cause").get_by_role("link", name="build (linux)").click()
    expect(page.locator(".row.telling")).to_contain_text("the gears jam")


def test_the_search_box_finds_what_the_viewer_shows(empty, page):
    log = "##[group]Build\n##[error]the gears jam\n##[endgroup]\n##[warning]a group of cogs\nerror: plain\n"
    page.goto(f"{empty.url}/jobs/{empty.ingest(log, conclusion='failure')}")
    cases = [("Error:", ["Error:", "error:"]), ("group", ["group"]), ("/^Warning: a/", ["Warning: a"])]
    for text, marks in [*cases, ("##[error]", ["Error: "])]:
        page.get_by_label("Search this log").fill(text)
        expect(page.locator(".row:has(mark)")).to_have_count(len(marks))
        joined = "rows => rows.map(row => [...row.querySelectorAll('mark')].map(mark => mark.textContent).join(''))"
        page.wait_for_function(
            f"marks => String(({joined})([...document.querySelectorAll('.row:has(mark)')])) === String(marks)",
            arg=marks,
        )
        expect(page.locator("output")).to_contain_text(f"{len(marks)} matching line")


def test_where_else_finds_the_same_error_with_other_numbers(empty, page):
    text = "thread 'pool' ({}) panicked after {}: the gears jam\n/tmp/{}\n"
    job = empty.ingest("##[error]" + text.format(4711, "1.5s", "a"))
    empty.ingest(text.format(98, "20ms", "b"))
    for lines, total in [("1", "2 jobs"), ("2", "1 job")]:
        page.goto(f"{empty.url}/jobs/{job}?lines={lines}")
        page.get_by_role("link", name="Where else?").click()
        expect(page.locator("#total")).to_contain_text(total)

    page.goto(f"{empty.url}/jobs/{job}")
    row(page, 1).locator("samp").evaluate(
        "text => getSelection().setBaseAndExtent(text.lastChild, 14, text.lastChild, 20)"
    )
    page.get_by_role("link", name="Where else?").click()
    assert parse_qs(urlsplit(page.url).query) == {"q": ['"(4711)"']}

    job = empty.ingest("##[debug]Evaluating the gears\n")
    page.goto(f"{empty.url}/jobs/{job}/elsewhere?lines=1&find=bug: Evaluating")
    expect(page.locator("#total")).to_contain_text("1 job")


def test_counts_highlights_and_steps_keep_up_with_the_box_and_with_a_live_log(empty, page):
    job = empty.send("streams/live", actions_log(("configure", ["a gear"])), job="live")["id"]
    page.goto(f"{empty.url}/jobs/{job}?find=gear")
    expect(page.locator("output")).to_have_text("1 matching line")
    empty.send("streams/live", actions_log(("make", ["another gear", "a third gear"]), start=10))
    expect(page.locator("output")).to_have_text("3 matching lines")
    expect(page.locator(".step")).to_have_text([re.compile("configure 4 lines"), re.compile("make 5 lines")])
    expect(page.locator(".row mark")).to_have_count(3)
    page.get_by_label("Search this log").clear()
    expect(page.locator("output")).to_have_text("")
    expect(page.locator(".row mark")).to_have_count(0)
    expect(page).to_have_url(f"{empty.url}/jobs/{job}")


def test_a_failed_fetch_is_reported_and_tried_again(empty, page):
    page.expected_errors = ["ERR_FAILED", "401"]
    job = empty.ingest(numbered(1, 5000), conclusion="success")
    sign_in(page, empty, empty.token("reader"))
    page.goto(f"{empty.url}/jobs/{job}")
    page.route("**/lines?*", lambda route: route.abort())
    scroll_to_line(page, 2001)
    expect(page.get_by_role("alert")).to_contain_text("The log cannot be fetched: whyred does not answer")
    expect(page.locator(".row.pending", has_text="2001")).to_be_in_viewport()
    page.unroute("**/lines?*")
    expect(row(page, 2001)).to_be_in_viewport()
    expect(page.get_by_role("alert")).to_be_hidden()
    page.context.clear_cookies()
    scroll_to_line(page, 4001)
    expect(page.get_by_role("alert")).to_contain_text("you are signed out")


@seen_by("desktop", "firefox")
def test_a_drag_beyond_the_edge_marks_no_line_that_stayed_out_of_sight(empty, page):
    page.goto(f"{empty.url}/jobs/{empty.ingest(numbered(1, 3000), conclusion='success')}?lines=1001")
    point_at(page, 1001, 0)
    page.mouse.down()
    box = page.locator(".screen").bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + box["height"] + 10, steps=4)
    page.mouse.up()
    expect(page.locator(".selection p")).to_contain_text("Lines 1001-")
    last = int(page.locator(".selection p").inner_text().split("-")[1])
    expect(row(page, last - 1)).to_be_in_viewport()


def test_a_selection_is_dragged_over_the_numbers_and_can_be_cleared(empty, page):
    job = empty.ingest(numbered(1, 3000), conclusion="success")
    page.goto(f"{empty.url}/jobs/{job}")
    row(page, 3).locator("a").drag_to(row(page, 8).locator("a"))
    expect(page).to_have_url(re.compile("lines=3-8$"))
    page.locator(".screen").press("Escape")
    for selected in [1, 0]:
        row(page, 5).locator("a").click()
        expect(page.locator(".row.selected")).to_have_count(selected)
    page.keyboard.press("End")
    page.reload()
    expect(row(page, 2999)).to_be_in_viewport()


def test_a_cut_line_is_copied_whole_and_a_click_into_a_wrapped_one_does_not_scroll(empty, page):
    line = " ".join(f"w{number}" for number in range(2000))
    page.goto(f"{empty.url}/jobs/{empty.ingest(chr(10).join([line] * 9), conclusion='success')}")
    row(page, 1).locator("samp").evaluate("text => getSelection().selectAllChildren(text)")
    page.keyboard.press("Control+C")
    expect(page.locator(".selection p")).to_have_text("The line is copied.")
    assert clipboard(page) == line
    page.get_by_label("Wrap").check()
    screen = page.locator(".screen")
    screen.evaluate("screen => screen.scrollTop = 200")
    screen.click(position={"x": 300, "y": 30})
    expect(page).to_have_url(re.compile("lines=1$"))
    assert screen.evaluate("screen => screen.scrollTop") == 200


def test_a_live_log_stays_at_a_linked_match_and_under_the_mouse(empty, page):
    job = empty.send("streams/live", numbered(1, 300) + "\n", job="live")["id"]
    page.goto(f"{empty.url}/jobs/{job}?find=turn 101")
    empty.send("streams/live", numbered(301, 600) + "\n")
    expect(page.locator(".where")).to_contain_text("600 lines")
    expect(row(page, 101)).to_be_in_viewport()
    page.get_by_label("Follow").check()
    point_at(page, 595, 0)
    page.mouse.down()
    empty.send("streams/live", numbered(601, 900) + "\n")
    expect(page.locator(".where")).to_contain_text("900 lines")
    expect(row(page, 595)).to_be_in_viewport()
