#!/usr/bin/env python3
"""Measures what `flyball gateway` adds to the time to a reply's first token.

    benches/gateway.py target/release/flyball [--requests 200]

It exits 1 if a figure misses its target. `docs/performance.md` has the method.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

# Each workload's bytes of history, and the most milliseconds that the gateway may add.
WORKLOADS = ((0, 1.0), (400_000, 3.0))
MESSAGE_BYTES = 2000
USAGE = {"prompt_tokens": 100, "completion_tokens": 1}
CHUNKS = [
    {"choices": [{"delta": {"role": "assistant", "content": "Yes."}}]},
    {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE},
]
REPLY = "".join(f"data: {it}\n\n" for it in [*map(json.dumps, CHUNKS), "[DONE]"]).encode()


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {len(REPLY)}\r\n\r\n"
        self.wfile.write(head.encode() + REPLY)


class Client:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.path = f"{parts.path}/chat/completions"
        self.connection = http.client.HTTPConnection(parts.netloc)
        self.connection.connect()
        self.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def first_token_ms(self, body: bytes) -> float:
        began = time.perf_counter()
        self.connection.request("POST", self.path, body)
        response = self.connection.getresponse()
        first = response.readline()
        took = time.perf_counter() - began
        response.read()
        if b"Yes." not in first:
            sys.exit(f"unexpected reply: {first!r}")
        return took * 1000


def history(size: int) -> list[dict[str, str]]:
    """Messages made of this project's sources, since a real history is mostly code."""
    sources = sorted((Path(__file__).parent.parent / "runtime/src").rglob("*.rs"))
    text = "".join(it.read_text() for it in sources)
    starts = range(0, size, MESSAGE_BYTES)
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text[at : at + MESSAGE_BYTES]} for n, at in enumerate(starts)]


def measure(direct: Client, gateway: Client, size: int, requests: int) -> tuple[float, float]:
    earlier, times = history(size), []
    for number in range(requests + 1):
        messages = [*earlier, {"role": "user", "content": f"Is {number} a number?"}]
        body = json.dumps({"model": "mock", "stream": True, "messages": messages}).encode()
        times.append((direct.first_token_ms(body), gateway.first_token_ms(body)))
        # The gateway's records are committed meanwhile, as they are while a real model writes.
        time.sleep(0.01)
    # The first request has the history scanned.
    return statistics.median(it[0] for it in times[1:]), statistics.median(it[1] for it in times[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flyball", type=Path)
    parser.add_argument("--requests", type=int, default=200)
    arguments = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    url, missed = f"http://127.0.0.1:{server.server_port}/v1", False
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "work", "job.toml")
        job.parent.mkdir()
        job.write_text(f'[model]\nname = "mock"\nbase_url = "{url}"\n')
        variables = {**os.environ, "FLYBALL_STATE_DIR": f"{folder}/state"}
        command = [arguments.flyball, "gateway", job]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as serving:
            try:
                direct, gateway = Client(url), Client(next(iter(serving.stdout or [""])).strip())
                print("| history, kB | direct, ms | gateway, ms | added, ms | ratio |\n|---|---|---|---|---|")
                for size, target in WORKLOADS:
                    without, through = measure(direct, gateway, size, arguments.requests)
                    added, ratio = through - without, through / without
                    missed |= added >= target
                    print(f"| {size // 1000} | {without:.2f} | {through:.2f} | {added:.2f} | {ratio:.1f} |")
            finally:
                serving.terminate()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
