"""The cost of a step in a cluster beside a local one, and the memory of a running job.

Usage: cluster.py FLYBALL, with `temporal` on the PATH. It starts a server and a worker on loopback.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STEPS = 300
JOBS = 40
JOB = """task = "Work."
workspace = "work"
model = { provider = "script", script = "script.toml" }
policy = { tier = "automation" }
undo = { capture = false }
"""
CALLS = {
    "read": '{ tool = "read_file", arguments = { path = "N" } }',
    "write": '{ tool = "write_file", arguments = { path = "N", content = "x" } }',
}
WAIT = '{ tool = "wait", arguments = { duration = "10m" } }'


@contextmanager
def started(*command: str) -> Iterator[int]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.kill()
        process.wait()


def output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def cpu_ms(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def script(calls: list[str]) -> None:
    replies = [f"[[reply]]\ncalls = [{call}]\n" for call in calls]
    Path("work/script.toml").write_text("".join(replies) + '[[reply]]\ntext = "Done."\n')


def step_ms(*command: str) -> float:
    ending = json.loads(output(*command, "--json").splitlines()[-1])
    return float(ending["spent"]["running_ms"]) / STEPS


def steps(flyball: str, address: str, server: int, worker: int) -> None:
    for number in range(STEPS):
        Path(f"work/{number}").write_text("x")
    for kind, call in CALLS.items():
        script([call.replace("N", str(number)) for number in range(STEPS)])
        local = step_ms(flyball, "run", "job.toml")
        before = cpu_ms(server), cpu_ms(worker)
        remote = step_ms(flyball, "run", "job.toml", "--id", kind, "--temporal", address)
        used = (cpu_ms(server) - before[0]) / STEPS, (cpu_ms(worker) - before[1]) / STEPS
        time.sleep(3)
        query = f"WorkflowId STARTS_WITH 'flyball/journal/{kind}/'"
        listing = ["workflow", "list", "--address", address, "-q", query, "-o", "json"]
        volumes = json.loads(output("temporal", *listing))
        events, size = (
            sum(int(it[name]) for it in volumes) / STEPS
            for name in ("historyLength", "historySizeBytes")
        )
        print(f"{kind}: local {local:.1f} ms, cluster {remote:.1f} ms ({remote / local:.1f}x)")
        print(f"  CPU: server {used[0]:.1f} ms, worker {used[1]:.1f} ms")
        print(f"  history: {events:.2f} events, {size:.0f} bytes")


def memory(flyball: str, address: str, worker: int) -> None:
    script([WAIT])
    before = resident_mb(worker)
    for _ in range(JOBS):
        command = [flyball, "run", "job.toml", "--json", "--temporal", address]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            next(line for line in run.stdout or [] if "wait_started" in line)
            run.kill()
    print(f"a running job: {(resident_mb(worker) - before) / JOBS:.2f} MB in its worker")


def main() -> None:
    flyball = str(Path(sys.argv[1]).resolve())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    address = f"127.0.0.1:{port}"
    serve = ["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["FLYBALL_STATE_DIR"] = f"{folder}/state"
        Path("work").mkdir()
        Path("job.toml").write_text(JOB)
        with started("temporal", *serve, "--db-filename", "temporal.db") as server:
            for _ in range(60):
                probe = [flyball, "jobs", "--temporal", address]
                if subprocess.run(probe, check=False, capture_output=True).returncode == 0:
                    break
                time.sleep(1)
            work = ["worker", "--temporal", address, "--max-running", str(JOBS)]
            with started(flyball, *work) as worker:
                steps(flyball, address, server, worker)
                memory(flyball, address, worker)


if __name__ == "__main__":
    main()
