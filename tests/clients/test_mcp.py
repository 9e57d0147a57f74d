"""Every tool, through the official client, over both transports."""

import asyncio
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import BINARY
from mcp import Client, StdioServerParameters


async def use_every_tool(server, mode):
    async with Client(server, mode=mode) as client:

        async def call(tool, is_error=False, **arguments):
            result = await client.call_tool(tool, arguments)
            text = result.content[0].text
            assert result.is_error == is_error, text
            assert len(text.encode()) <= arguments.get("max_bytes", 16_000)
            return text

        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["search", "explain", "diff", "list_failures", "list_tests", "read_log"]
        assert all(tool.annotations.read_only_hint and tool.input_schema["properties"] for tool in tools)

        assert "matrix.compiler=clang++: 6 jobs" in await call("search", query="undefined | count by matrix.compiler")
        assert "is not a conclusion" in await call("search", is_error=True, query="is:purple")
        assert "query" in await call("search", is_error=True)
        assert "limit: invalid type" in await call("search", is_error=True, query="", limit="3")
        assert (await call("search", query="undefined | count")).strip().count("\n") == 0
        assert "Count: 2 lines" in await call("search", query="early EOF | lines | count")
        assert "code=56: 2 jobs" in await call("search", query=r"/curl (?<code>\d+)/ | count by code")
        assert "class=network: wasted=220, 2 jobs" in await call(
            "search", query="is:failure | stats sum(duration) as wasted by class"
        )
        assert "Run cmake --build build: failure" in await call("search", query="class:link | steps")
        lines, more = [], {}
        while True:
            text = await call("search", query="Cloning workflow:CI | lines", limit=50, max_bytes=3000, **more)
            lines += re.findall(r"^job (\w+) at .*\n  \d+: Cloning", text, re.MULTILINE)
            if not (cursor := re.search(r'More lines follow.* cursor "(.+)"', text)):
                break
            more = {"cursor": cursor[1]}
        assert len(lines) == len(set(lines)) == 86
        assert "41 min with 5 cancelled jobs" in await call("list_failures", by_minutes=True, limit=2)
        jobs, more = [], {}
        while True:
            text = await call("search", query="Cloning workflow:CI", max_bytes=2500, **more)
            jobs += re.findall(r"^job (\w+)", text, re.MULTILINE)
            if not (cursor := re.search(r'Left out: \d+ .*jobs?\. .* cursor "(.+)"', text)):
                break
            more = {"cursor": cursor[1]}
        assert len(jobs) == len(set(jobs)) == 86

        explanation = await call("explain", id="103")
        job, line = re.search(r"Job (\w+), from line (\d+)", explanation).groups()
        assert "undefined reference" in explanation
        assert re.search(r"Left out: \d sections?", await call("explain", id="114", max_bytes=2000))
        assert "no run or job" in await call("explain", is_error=True, id="999")

        explanation = await call("explain", id="212")
        assert "**blame environment**: numpy changed (2.1.3 → 2.2.0)" in explanation
        compared = await call("diff", id=re.search(r"Job (\w+), from line", explanation)[1])
        assert compared.startswith("blame environment") and "suspect package: numpy" in compared
        assert re.search(r"^new \d+: .*TypeError: linspace", compared, re.MULTILINE)

        broken = await call("list_tests", state="broken")
        assert "broken: Gear.Ratio" in broken and "only where os is macos-15" in broken
        failures = await call("list_failures", query="branch:main", limit=2)
        assert failures.startswith("Distinct failures: 3") and "Left out: 1 rarer failure" in failures

        lines = await call("read_log", id=job, **{"from": int(line), "to": int(line) + 1})
        assert "undefined reference" in lines and f"call with from {int(line) + 2}" in lines
        end = await call("read_log", id=job, tail=2)
        total = int(re.search(r"has (\d+) lines", end)[1])
        assert re.findall(r"^(\d+): ", end, re.MULTILINE) == [str(total - 1), str(total)]
        assert f"call with to {total - 2}" in end
        assert "does not go with" in await call("read_log", is_error=True, id=job, tail=2, to=3)
        assert "PR 17" in await call("explain", pr=17, repo="example/widgets")
        assert "give one of" in await call("explain", is_error=True)
        huge = re.search(r"^job (\w+)", await call("search", query="job:huge"), re.MULTILINE)[1]
        assert "more bytes]" in await call("read_log", id=huge, max_bytes=2000)
        end = await call("read_log", id=huge, max_bytes=2000, tail=9)
        assert re.findall(r"^(\d+): ", end, re.MULTILINE) == ["19", "20"]
        assert "bytes left out" in await call("read_log", id=huge, max_bytes=2000, **{"from": 1, "to": 1})


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["http", "stdio through the daemon", "stdio on the folder"])
def test_every_tool(demo, transport, mode):
    demo.ingest(("é" * 50_000 + "\n") * 20, job="huge")
    if transport == "stdio on the folder":
        demo.kill()
    command = StdioServerParameters(command=BINARY, args=["mcp", "--data", str(demo.data)])
    # Playwright may be running its own event loop in this thread.
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, use_every_tool(f"{demo.url}/mcp" if transport == "http" else command, mode)).result()


@pytest.mark.parametrize("header", [{"Origin": "https://other.example"}, {"Host": "other.example"}])
def test_no_web_page_can_call_it(empty, header):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(urllib.request.Request(f"{empty.url}/mcp", b"{}", header))
