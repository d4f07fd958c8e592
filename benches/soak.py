#!/usr/bin/env python3
"""Runs one job for 50,000 steps against a model on loopback that keeps failing. Linux only.

The job has the default retries and timeouts, and meets an outage of two hours. Its clock is virtual, by
libfaketime, and skips each wait.

Exits 1 unless the job completes with exact counts, the resident memory and the time a step in its last
tenth are within 1.2 of those in its second, and the heap grows by no more than the store's index explains.
Times are taken over the mock's own, since a shared machine's speed drifts by more than that in one run.
"""

import argparse
import collections
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

LIMIT = 1.2
# sled keeps a few words for each page on disk. A leak of that size would hide among the binary's resident pages.
HEAP_BYTES_A_STEP = 160
CONTEXT_TOKENS = 16_000
FAILURE_RATE = 0.04
FAILURES = ["408", "429", "500", "503", "dropped", "garbled", "error_in_200", "overflow"]
SILENCE_EVERY = 5_000
OUTAGE_SECONDS = 2 * 3600
# The default of `model.timeout`.
SILENCE_SECONDS = 600

Json = dict[str, Any]

JOB = """
task = "Keep the notes in order."
workspace = "work"
until = "test -f finished"
[model]
name = "mock"
base_url = "http://127.0.0.1:{port}/v1"
context_tokens = {context}
max_output_tokens = 1000
price = {{ input = 0.1, output = 0.4 }}
[policy]
tier = "automation"
grants = [{{ tool = "shell" }}]
[budget]
max_turns = 0
max_duration = 0
max_total_tool_calls = 0
max_cost_usd = 1000
"""


def call(tool: str, **arguments: object) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": function}]}


def event(body: Json) -> str:
    return f"data: {json.dumps(body)}\n\n"


def chunk(delta: Json, finish: str | None = None, **rest: object) -> str:
    return event({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **rest})


def is_paired(messages: list[Json]) -> bool:
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return False
        elif waiting:
            return False
        else:
            waiting = [it["id"] for it in message.get("tool_calls") or []]
    return not waiting


class Clock:
    """The job's clock, which is ahead of the machine's by all the time that was skipped."""

    def __init__(self, file: Path) -> None:
        self.file, self.skipped, self.lock = file, 0.0, threading.Lock()
        self.skip(0)

    def now(self) -> float:
        return time.monotonic() + self.skipped

    def skip(self, seconds: float) -> None:
        with self.lock:
            self.skipped += seconds
            following = self.file.with_suffix(".next")
            following.write_text(f"+{self.skipped:.3f}\n")
            following.replace(self.file)

    def variables(self) -> dict[str, str]:
        library = subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
        return {"LD_PRELOAD": library.strip(), "FAKETIME_TIMESTAMP_FILE": str(self.file), "FAKETIME_NO_CACHE": "1"}


class Model(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, steps: int, clock: Clock) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.clock = clock
        self.outage_end: float | None = None
        self.steps, self.step, self.pid = steps, 0, 0
        self.chance, self.counts = random.Random(1), collections.Counter[str]()
        # For each step: the clock, then the job's processor time and resident memory, with and without files,
        # and the processor time of this mock, whose work is constant and so shows how busy the machine is.
        self.samples: list[tuple[float, ...]] = []

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def failure(self) -> str | None:
        if self.step == 100 and not self.counts["parked"]:
            return "parked"
        if self.step == self.steps // 2:
            self.outage_end = self.outage_end or self.clock.now() + OUTAGE_SECONDS
            if self.clock.now() < self.outage_end:
                return "outage"
        if self.counts["silence"] < (self.step + SILENCE_EVERY // 2) // SILENCE_EVERY:
            return "silence"
        return self.chance.choice(FAILURES) if self.chance.random() < FAILURE_RATE else None

    def reply(self, request: Json) -> Json:
        if not request.get("tools"):
            self.counts["summaries"] += 1
            return {"content": "The notes read so far are in order. " * 10}
        self.step += 1
        self.sample()
        n, messages = self.step, request["messages"]
        is_delegate = any(it["role"] == "user" and "Check part" in it["content"] for it in messages[:2])
        if is_delegate and len(messages) > 8:
            return {"content": f"Part {n} is done."}
        if n == self.steps - 1:
            return call("write_file", path="finished", content="")
        if n == self.steps or n % 200 == 0:
            return {"content": f"Finished at step {n}."}
        return {
            10: call("write_file", path="log.txt", content=f"Step {n}\n"),
            50: call("shell", command=f"echo {n}"),
            90: call("wait", duration="1ms"),
            130: call("delegate", task=f"Check part {n}."),
        }.get(n % 200) or call("read_file", path="notes.txt", offset=n % 900 + 1, limit=10)

    def sample(self) -> None:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        _, resident, of_files, *_ = map(int, Path(f"/proc/{self.pid}/statm").read_text().split())
        mib = os.sysconf("SC_PAGESIZE") / 2**20
        memory = resident * mib, (resident - of_files) * mib
        self.samples.append((time.monotonic(), seconds, *memory, time.process_time()))


class Handler(BaseHTTPRequestHandler):
    server: Model
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        model, request, tokens = self.server, json.loads(raw), len(raw) // 4
        if not is_paired(request["messages"]) or tokens > CONTEXT_TOKENS:
            return self.refuse(400, "the history is invalid or too large")
        failure = model.failure()
        # A delegate that has just begun has nothing to summarise.
        if failure is None or failure == "overflow" and len(request["messages"]) < 12:
            usage = {"prompt_tokens": tokens, "completion_tokens": 30}
            return self.send(200, chunk(model.reply(request), "stop", usage=usage) + "data: [DONE]\n\n")
        model.counts[failure] += 1
        half = chunk(call("write_file", path="from-a-broken-reply", content=""))
        match failure:
            case "dropped":
                self.send(200, half, missing=100)
            case "garbled":
                self.send(200, half + "data: {\"choi\n\n")
            case "error_in_200":
                self.send(200, half + event({"error": {"type": "overloaded_error", "message": "busy"}}))
            case "overflow":
                self.refuse(400, "maximum context length exceeded")
            case "parked":
                self.refuse(429, "come back later", {"Retry-After": "400000"})
            case "outage":
                self.refuse(503, "down")
            case "silence":
                model.clock.skip(SILENCE_SECONDS)
                self.rfile.read(1)
                self.close_connection = True
            case status:
                self.refuse(int(status), "busy", {"Retry-After-Ms": "2"})

    def refuse(self, status: int, message: str, headers: Json | None = None) -> None:
        self.send(status, json.dumps({"error": {"message": message}}), headers=headers)

    def send(self, status: int, body: str, missing: int = 0, headers: Json | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(body) + missing, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())
        self.close_connection = missing > 0

    def log_message(self, *_: object) -> None:
        pass


def run(binary: Path, model: Model, folder: Path) -> tuple[Json, collections.Counter[str]]:
    """Runs the job, and resumes it when it parks. Gives its last event, and a count of all by type."""
    events, arguments = collections.Counter[str](), ["run", "job.toml", "--id", "soak"]
    environment = {**os.environ, **model.clock.variables(), "FLYBALL_STATE_DIR": str(folder / "state")}
    while True:
        command = [str(binary), *arguments, "--json"]
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as job:
            model.pid, last = job.pid, {}
            for line in job.stdout or []:
                last = json.loads(line)
                events[last["type"]] += 1
                if last.get("retry_in_ms"):
                    model.clock.skip(last["retry_in_ms"] / 1000)
        if last.get("status") != "parked":
            return last, events
        arguments = ["resume", "soak"]


def tenths(samples: list[tuple[float, ...]]) -> Iterator[tuple[float, ...]]:
    """For each tenth: the median time of a step and its mean processor time in ms, and MiB of memory."""
    size = len(samples) // 10
    for start in range(0, 10 * size, size):
        clock, processor, resident, own, mock = zip(*samples[start : start + size], strict=True)
        step = statistics.median(b - a for a, b in itertools.pairwise(clock))
        used = sum(max(b - a, 0) for a, b in itertools.pairwise(processor))
        memory = statistics.mean(resident), statistics.mean(own)
        yield 1e3 * step, 1e3 * used / size, *memory, 1e3 * (mock[-1] - mock[0]) / size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the flyball executable")
    parser.add_argument("--steps", type=int, default=50_000, help="a multiple of 200")
    options = parser.parse_args()
    if options.steps < 200 or options.steps % 200:
        parser.error("--steps must be a multiple of 200")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = Model(options.steps, Clock(folder / "clock"))
        threading.Thread(target=model.serve_forever, daemon=True).start()
        (folder / "work").mkdir()
        (folder / "work/notes.txt").write_text("".join(f"Note {n} is in plain words.\n" for n in range(1000)))
        (folder / "job.toml").write_text(JOB.format(port=model.server_port, context=CONTEXT_TOKENS))
        began = model.clock.now()
        end, events = run(options.binary.resolve(), model, folder)
        lasted = model.clock.now() - began
        ran_broken = (folder / "work/from-a-broken-reply").exists()
    print(json.dumps(end), dict(model.counts), sep="\n")
    if end.get("status") != "completed":
        sys.exit("the job did not complete")
    rows = list(tenths(model.samples))
    print("tenth  ms a step  processor ms  resident MiB  without files  mock ms")
    for number, row in enumerate(rows, 1):
        print("{:5}  {:9.2f}  {:12.2f}  {:12.1f}  {:13.1f}  {:7.2f}".format(number, *row))
    ratios = [last / second for last, second in zip(rows[9], rows[1], strict=True)]
    print("ratio  {:9.2f}  {:12.2f}  {:12.2f}  {:13.2f}  {:7.2f}".format(*ratios))
    growth = (rows[9][3] - rows[1][3]) * 2**20 / (0.8 * options.steps)
    print(f"without files, memory grows by {growth:.0f} bytes a step")
    step, processor, resident, _, mock = ratios
    print(f"over the mock's, the ratios of time are {step / mock:.2f} and {processor / mock:.2f}")
    summaries = model.counts.pop("summaries", 0)
    checks = {
        "every step is counted once": end["spent"]["steps"] == options.steps,
        "every failure is reported": events["request_failed"] == model.counts.total(),
        "every summary is reported": events["history_compacted"] == summaries,
        "the outage parked nothing": model.counts["outage"] > 0 and events["job_resumed"] == 1,
        "the outage is no running time": end["spent"]["running_ms"] / 1000 < lasted - 0.99 * OUTAGE_SECONDS,
        "nothing of a broken reply ran": not ran_broken,
        f"time in the last tenth is within {LIMIT} of the second": max(step, processor) / mock <= LIMIT,
        f"memory in the last tenth is within {LIMIT} of the second": resident <= LIMIT,
        f"the heap grows by {HEAP_BYTES_A_STEP} bytes a step at most": growth <= HEAP_BYTES_A_STEP,
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
