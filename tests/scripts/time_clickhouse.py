"""Loads a folder of logs into ClickHouse, in process, and prints as JSON what that and each query took.

Usage: time_clickhouse.py LOG_FOLDER WORK_FOLDER ROUNDS QUERY...

A query is log:"…" or log:/…/. Turning the logs into JSON lines is not timed, nor is the final merge.
The same lines stay in WORK_FOLDER as clp.jsonl, with each time as a number, since CLP cannot parse seven decimals.
"""

import importlib
import json
import re
import statistics
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

TIME = re.compile(r"\ufeff?(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d\.\d+)Z ?")
ESCAPE = re.compile(r"(\x1b|\^\[)\[[0-9;?]*[a-zA-Z]")
COLUMNS = "job UInt32 CODEC(Delta, ZSTD), time DateTime64(7) CODEC(Delta, ZSTD), line String CODEC(ZSTD)"
INDEXES = {"plain": "", "indexed": ", INDEX trigrams lower(line) TYPE text(tokenizer = ngrams(3))"}


def write_rows(logs: Path, target: Path) -> None:
    with target.open("w", encoding="utf-8") as rows:
        for job, log in enumerate(sorted(path for path in logs.rglob("*") if path.is_file())):
            moment = "1970-01-01 00:00:00"
            for line in log.read_bytes().decode(errors="replace").removesuffix("\n").split("\n"):
                if prefix := TIME.match(line):
                    moment, line = f"{prefix[1]} {prefix[2]}", line[prefix.end() :]
                row = {"job": job, "time": moment, "line": ESCAPE.sub("", line).rstrip("\r")}
                rows.write(json.dumps(row, ensure_ascii=False) + "\n")


def write_rows_for_clp(rows: Path, target: Path) -> None:
    with rows.open(encoding="utf-8") as source, target.open("w", encoding="utf-8") as out:
        for row in map(json.loads, source):
            seconds, _, fraction = row["time"].partition(".")
            ticks = int(datetime.fromisoformat(seconds + "Z").timestamp()) * 10**7 + int(fraction[:7].ljust(7, "0"))
            out.write(json.dumps(row | {"time": ticks}, ensure_ascii=False) + "\n")


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def condition(query: str) -> str:
    """In the forms that the index can serve, where there is one."""
    term = query.removeprefix("log:")
    text = term[1:-1]
    if term.startswith('"'):
        return "lower(line) LIKE " + quoted("%" + re.sub(r"[\\%_]", r"\\\g<0>", text.lower()) + "%")
    return f"match(lower(line), {quoted(text)})" if text == text.lower() else f"match(line, {quoted('(?i)' + text)})"


def connect(folder: Path) -> Any:
    session = importlib.import_module("chdb.session").Session(str(folder))
    session.query("SET use_query_condition_cache = 0")
    return session


def measure(folder: Path, rows: Path, index: str, rounds: int, queries: list[str]) -> dict[str, Any]:
    session = connect(folder)
    session.query(f"CREATE TABLE logs ({COLUMNS}{index}) ENGINE = MergeTree ORDER BY (job, time)")
    start, cpu_start = time.perf_counter(), time.process_time()
    session.query(f"INSERT INTO logs FROM INFILE {quoted(str(rows))} FORMAT JSONEachRow")
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    session.query("OPTIMIZE TABLE logs FINAL")
    size = int(session.query("SELECT sum(bytes_on_disk) FROM system.parts WHERE active", "CSV").data())
    session.close()

    counts: dict[str, int] = {}
    times: dict[str, list[list[float]]] = {query: [[], []] for query in queries}
    for _ in range(rounds):
        session = connect(folder)
        for turn, query in ((turn, query) for turn in range(2) for query in queries):
            start = time.perf_counter()
            reply = session.query(f"SELECT uniqExact(job) FROM logs WHERE {condition(query)}", "CSV")
            times[query][turn].append((time.perf_counter() - start) * 1000)
            counts[query] = int(reply.data())
        session.close()
    answers = [{"count": counts[query], "ms": [statistics.median(turn) for turn in times[query]]} for query in queries]
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "bytes": size, "queries": answers}


def main() -> None:
    logs, work, rounds, *queries = sys.argv[1:]
    rows = Path(work, "rows.jsonl")
    write_rows(Path(logs), rows)
    results = {name: measure(Path(work, name), rows, index, int(rounds), queries) for name, index in INDEXES.items()}
    write_rows_for_clp(rows, Path(work, "clp.jsonl"))
    rows.unlink()
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
