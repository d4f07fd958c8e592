#!/usr/bin/env python3
"""Measures what a command costs in a large tree, and what capture adds to a real installation and build.

    benches/capture.py target/release/flyball [--rounds 5] [--only trees|builds] [--folder DIR]

It needs git, npm and cargo. A few packages are fetched from their registries first; the timed commands
are offline. It exits 1 if a ratio misses its target. `docs/performance.md` has the method.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

SIZES = (200, 20_000, 200_000)
FILES_A_FOLDER = 20
LATER_CALLS = 30
NPM_PACKAGES = {"express": "4.21.2", "lodash": "4.17.21", "typescript": "5.6.3"}
CARGO_MANIFEST = """
[package]
name = "sample"
edition = "2021"

[dependencies]
anyhow = "1"
itoa = "1"
semver = "1"
"""


class Model(ThreadingHTTPServer):
    """Asks for each of `commands` in turn, and notes when it was asked."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.commands: list[str] = []
        self.asked: list[float] = []
        self.results: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        model, step = self.server, len(self.server.asked)
        model.asked.append(time.perf_counter())
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        model.results = [message["content"] for message in messages if message["role"] == "tool"]
        reply: dict[str, object] = {"role": "assistant", "content": "Done."}
        if step < len(model.commands):
            line = f"{model.commands[step]} && echo passed {step}"
            call = {"name": "shell", "arguments": json.dumps({"command": line})}
            reply = {"role": "assistant", "tool_calls": [{"id": f"c{step}", "type": "function", "function": call}]}
        body = json.dumps({"choices": [{"message": reply, "finish_reason": "stop"}]}).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        self.wfile.write(head + body)


@dataclass
class Times:
    """The milliseconds of one job: until its first request, and then for each call."""

    start: float
    calls: list[float]


@dataclass
class Bench:
    binary: Path
    root: Path
    rounds: int
    model: Model

    def job(self, workspace: Path, commands: list[str], capture: bool = True) -> Times:
        url = f"http://127.0.0.1:{self.model.server_port}/v1"
        (file := self.root / "job.toml").write_text(f"""
            task = "Work."
            workspace = {json.dumps(str(workspace))}
            model = {{ name = "mock", base_url = "{url}", stream = false }}
            policy = {{ tier = "automation", grants = [{{ tool = "shell" }}] }}
            sandbox = {{ timeout = "10m" }}
            undo = {{ capture = {json.dumps(capture)} }}
        """)
        self.model.commands, self.model.asked = commands, []
        env = os.environ | {"FLYBALL_STATE_DIR": str(self.root / "state")}
        began = time.perf_counter()
        run([str(self.binary), "run", str(file)], self.root, env)
        results, asked = self.model.results, self.model.asked
        if len(results) != len(commands) or any(f"passed {n}" not in text for n, text in enumerate(results)):
            sys.exit(f"a command failed: {results[-1:]}")
        return Times((asked[0] - began) * 1000, [(end - start) * 1000 for start, end in pairwise(asked)])


def run(words: list[str], folder: Path, env: dict[str, str] | None = None) -> float:
    """Runs a program, and gives its milliseconds."""
    began = time.perf_counter()
    done = subprocess.run(words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed: {done.stderr[-2000:]}")
    return (time.perf_counter() - began) * 1000


def commit(folder: Path) -> None:
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "maintenance.auto=false"]
    for words in ("init -q", "add .", "commit -qm Plant", "gc -q"):
        run(git + words.split(), folder)


def plant(tree: Path, files: int) -> None:
    for number in range(files):
        folder = tree / str(number // FILES_A_FOLDER // 50) / str(number // FILES_A_FOLDER % 50)
        if number % FILES_A_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"{number}.txt").write_text(f"This is a line of text number {number % 1000}.\n")
    commit(tree)


def report(title: str, ours: Iterable[float], beside: Iterable[float], target: float | None = None) -> bool:
    """Prints two medians and the median of the rounds' ratios, and tells whether that meets the target."""
    ours, beside = list(ours), list(beside)
    ratios = [one / other for one, other in zip(ours, beside, strict=True)]
    ratio = statistics.median(ratios)
    met = target is None or ratio <= target
    verdict = "" if target is None else f", target {target}: {'met' if met else 'MISSED'}"
    times = f"{statistics.median(ours):.1f} ms over {statistics.median(beside):.1f} ms"
    print(f"{title}: {times} = {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}){verdict}", flush=True)
    return met


def trees(bench: Bench) -> list[bool]:
    commands = [f"echo {step} >> 0/0/0.txt" for step in range(1 + LATER_CALLS)]
    jobs: dict[int, list[Times]] = {size: [] for size in SIZES}
    status: dict[int, list[float]] = {size: [] for size in SIZES}
    for size in SIZES:
        if not (tree := bench.root / str(size)).exists():
            plant(tree, size)
        # Git reads again each file that is as new as its index, until a status has renewed that.
        run(["git", "status", "--porcelain"], tree)
        first = bench.job(tree, commands[:1])
        print(f"The first job among {size:,} files: {first.start:.0f} ms to start, {first.calls[0]:.0f} ms a call")
    for _ in range(bench.rounds):
        for size in SIZES:
            jobs[size].append(bench.job(bench.root / str(size), commands))
            status[size].append(run(["git", "status", "--porcelain"], bench.root / str(size)))

    met, small = [], jobs[SIZES[0]]
    for size in SIZES[1:]:
        later, beside = ([statistics.median(job.calls[1:]) for job in some] for some in (jobs[size], small))
        met.append(report(f"A command among {size:,} files, over one among {SIZES[0]}", later, beside, target=1.5))
        added = [job.calls[0] - base.calls[0] for job, base in zip(jobs[size], small, strict=True)]
        report("  Added to the first call, over `git status`", added, status[size])
        start = [job.start - base.start for job, base in zip(jobs[size], small, strict=True)]
        report("  Added to the job's start, over `git status`", start, status[size])
        both = [one + other for one, other in zip(start, added, strict=True)]
        met.append(report("  Added to both, over `git status`", both, status[size], target=1))
    return met


def builds(bench: Bench) -> list[bool]:
    npm, cargo = bench.root / "npm", bench.root / "cargo"
    if not npm.exists():
        npm.mkdir()
        (npm / "package.json").write_text(json.dumps({"name": "sample", "dependencies": NPM_PACKAGES}))
        (npm / ".gitignore").write_text("node_modules\n.cache\n")
        run("npm install --ignore-scripts --omit-lockfile-registry-resolved=false --cache .cache".split(), npm)
        commit(npm)
    if not cargo.exists():
        (cargo / "src").mkdir(parents=True)
        (cargo / "Cargo.toml").write_text(CARGO_MANIFEST)
        (cargo / "src/main.rs").write_text('fn main() { println!("{}", semver::Version::new(1, 0, 0)); }\n')
        (cargo / ".gitignore").write_text("target\n")
        run(["cargo", "fetch"], cargo)
        commit(cargo)

    met = []
    npm_ci = "npm ci --offline --no-audit --cache .cache"
    for project, made, line in ((npm, "node_modules", npm_ci), (cargo, "target", "cargo build --offline")):
        times: dict[bool, list[float]] = {True: [], False: []}
        for turn in range(bench.rounds):
            for capture in (True, False) if turn % 2 else (False, True):
                if (project / made).exists():
                    shutil.rmtree(project / made)
                times[capture].append(bench.job(project, [line], capture).calls[0])
        met.append(report(f"`{line}`, capture on over off", times[True], times[False], target=1.15))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["trees", "builds"])
    parser.add_argument("--folder", type=Path, help="keep the trees and projects here, for a later run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.folder or Path(scratch)).resolve()
        root.mkdir(exist_ok=True)
        bench = Bench(options.binary.resolve(), root, options.rounds, Model())
        parts = [part for part in (trees, builds) if options.only in (None, part.__name__)]
        return 0 if all([met for part in parts for met in part(bench)]) else 1


if __name__ == "__main__":
    sys.exit(main())
