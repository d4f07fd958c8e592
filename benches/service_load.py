#!/usr/bin/env python3
"""Loads `flyball serve` on loopback, kills it, and checks that it loses no job.

    benches/service_load.py target/release/flyball [--waiting 1000] [--parked 10000]

Some jobs are parked on an approval, and others wait for a mock model that does not answer. The
service is killed and started again. Then the model answers, and every request is answered too.
It exits 1 if a job is lost or the service has used more than 300 MB.
"""

import argparse
import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

TOKEN = "made-up-token-0123456789"
LIMIT_MB = 300
CLIENTS = 32


async def read_message(reader: asyncio.StreamReader) -> tuple[str, Any]:
    """The first line and the body of a request or an answer."""
    lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().split("\r\n")
    length = next(int(line.split(":")[1]) for line in lines if line.startswith("content-length:"))
    return lines[0], json.loads(await reader.readexactly(length))


class Model:
    """Asks to write a file if the task is `park`. Otherwise it is silent until it is released."""

    def __init__(self) -> None:
        self.waiting, self.released = 0, asyncio.Event()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                messages = (await read_message(reader))[1]["messages"]
                reply: dict[str, Any] = {"role": "assistant", "content": "Done."}
                if messages[-1]["content"] == "park":
                    call = {"name": "write_file", "arguments": '{"path": "a", "content": ""}'}
                    reply = {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]}
                elif not self.released.is_set():
                    self.waiting += 1
                    await self.released.wait()
                body = json.dumps({"choices": [{"message": reply, "finish_reason": "stop"}]}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
                writer.write(b"content-length: %d\r\n\r\n%s" % (len(body), body))
                await writer.drain()
        except (asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            writer.close()


class Service:
    def __init__(self, binary: str, root: Path) -> None:
        env = {"PATH": os.environ["PATH"], "FLYBALL_STATE_DIR": str(root / "state"), "FLYBALL_TOKEN": TOKEN}
        words = [binary, "serve", "--json", "--listen", "127.0.0.1:0", "--config", str(root / "service.toml")]
        self.process = subprocess.Popen(words, env=env, stdout=subprocess.PIPE)
        assert self.process.stdout
        self.port = int(json.loads(self.process.stdout.readline())["url"].rsplit(":", 1)[1])

    async def ask(self, path: str, body: object = None) -> Any:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        text = json.dumps(body) if body else ""
        head = f"{'POST' if body else 'GET'} /api/v1/{path} HTTP/1.1\r\nhost: localhost\r\n"
        head += f"authorization: Bearer {TOKEN}\r\ncontent-type: application/json\r\ncontent-length: {len(text)}"
        writer.write(f"{head}\r\n\r\n{text}".encode())
        status, answer = await read_message(reader)
        writer.close()
        assert status.split()[1].startswith("2"), (status, answer)
        return answer

    async def post_all(self, posts: Iterable[tuple[str, object]]) -> list[Any]:
        posts = iter(posts)

        async def client() -> list[Any]:
            return [await self.ask(path, body) for path, body in posts]

        return [answer for answers in await asyncio.gather(*(client() for _ in range(CLIENTS))) for answer in answers]

    async def every(self, path: str) -> list[Any]:
        items: list[Any] = []
        cursor: str | None = ""
        while cursor is not None:
            page = await self.ask(f"{path}?limit=500{cursor}")
            items, cursor = items + page["items"], page["next"] and f"&cursor={page['next']}"
        return items

    async def settles(self, counts: dict[str, int], also: Callable[[], bool] = lambda: True) -> None:
        deadline = time.monotonic() + 1800
        while (found := (await self.ask("jobs?limit=1"))["counts"]) != counts or not also():
            assert time.monotonic() < deadline and "failed" not in found, found
            await asyncio.sleep(2)

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


async def main(binary: str, waiting: int, parked: int, root: Path) -> bool:
    model, peaks, last = Model(), [], time.monotonic()
    listener = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"
    (root / "work").mkdir()
    (root / "service.toml").write_text(f"max_running = {waiting}\nmax_queued = {waiting + parked}\n")
    job = {
        "workspace": str(root / "work"),
        "model": {"name": "mock", "base_url": url, "stream": False, "timeout": "1h"},
        "approval": {"timeout": 0, "on_timeout": "park"},
        "budget": {"idle_timeout": 0},
    }

    def report(what: str) -> None:
        nonlocal last
        peaks.append(service.peak_mb())
        print(f"{what:<48} {time.monotonic() - last:6.1f} s   peak {peaks[-1]:4.0f} MB", flush=True)
        last = time.monotonic()

    service = Service(binary, root)
    try:
        jobs = await service.post_all([("jobs", {**job, "task": "park"})] * parked)
        await service.settles({"parked": parked})
        report(f"{parked} jobs are parked")
        jobs += await service.post_all([("jobs", {**job, "task": "wait"})] * waiting)
        held = {"parked": parked, "running": waiting}
        await service.settles(held, lambda: model.waiting == waiting)
        report(f"{waiting} more wait for the model")

        service.kill()
        service = Service(binary, root)
        await service.settles(held, lambda: model.waiting == 2 * waiting)
        report("after SIGKILL and a restart, all are back")

        model.released.set()
        requests = await service.every("approvals")
        await service.post_all((f"approvals/{it['id']}", {"decision": "deny"}) for it in requests)
        await service.settles({"completed": waiting + parked})
        lost = {it["id"] for it in jobs} ^ {it["id"] for it in await service.every("jobs")}
        report(f"all are answered and completed; {len(lost)} are lost")
    finally:
        service.kill()
    return bool(lost) or max(peaks) > LIMIT_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--waiting", type=int, default=1000)
    parser.add_argument("--parked", type=int, default=10_000)
    given = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(given.binary, given.waiting, given.parked, Path(folder).resolve())))
