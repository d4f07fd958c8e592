"""An agent that knows nothing of Flyball. Its one tool takes a shell line."""

import json
import os
import subprocess
import sys
import urllib.request

headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
tools = [{"type": "function", "function": {"name": "Bash"}}]
messages = [{"role": "user", "content": sys.stdin.read() or "Work."}]
while True:
    body = json.dumps({"model": os.environ["FLYBALL_MODEL"], "messages": messages, "tools": tools}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    for call in messages[-1]["tool_calls"]:
        line = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": done.stdout + done.stderr})
print("Agent:", messages[-1]["content"])
