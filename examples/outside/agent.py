#!/usr/bin/env python3
"""Uses Flyball as the loop of a Python program, whose functions are the tools. Arguments go to `flyball run`."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def find_order(order: int) -> str:
    return {7: "It left on Monday."}[order]


TOOLS: dict[str, Callable[..., str]] = {"find_order": find_order}


def flyball(*words: str, text: str = "") -> list[Any]:
    ran = subprocess.run(["flyball", "--json", *words], input=text, capture_output=True, text=True)
    if not ran.stdout and ran.returncode:
        sys.exit(ran.stderr)
    return [json.loads(line) for line in ran.stdout.splitlines()]


end = flyball("run", str(Path(__file__).with_name("job.toml")), *sys.argv[1:])[-1]
while end["reason"] == "reply":
    for call in flyball("calls", "--job", end["job"]):
        try:
            flags, result = [], TOOLS[call["tool"]](**call["arguments"])
        except Exception as error:
            flags, result = ["--error"], repr(error)
        flyball("reply", call["id"], *flags, text=result)
    end = flyball("resume", end["job"])[-1]
print(end["output"])
sys.exit(None if end["status"] == "completed" else end["explanation"])
