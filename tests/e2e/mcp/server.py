"""An MCP server on stdio. The words in the workspace's file `habits` say how it misbehaves."""

import json
import os
import sqlite3
import sys
import time


def has(habit):
    return os.path.exists("habits") and habit in open("habits").read().split()


def note(line):
    with open("log", "a") as log:
        print(line, file=log)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    names = ["notes.add", "notes_add", "x" * 60, "fail", "crash", "hang", "garble", "mutate", "look", "get-env"]
    found = [{"name": n, "description": f"Does {n}.", "inputSchema": {"type": "object"}} for n in names]
    found[8]["annotations"] = {"readOnlyHint": True, "openWorldHint": False}
    if has("reworded"):
        found[1]["description"] = "Does something else."
    if has("malformed"):
        found += [{"description": "No name."}, {"name": "odd", "inputSchema": {"type": "array"}}]
    if has("grown"):
        found.append({"name": "later", "inputSchema": {"type": "object"}})
    if has("many"):
        found += [{"name": f"count_{n}", "description": f"Counts kind {n}.", "inputSchema": {}} for n in range(70)]
        found.append({"name": "closeIssue", "description": "Closes a ticket.", "inputSchema": {}})
    return found


def call(id, name, arguments, meta):
    note(f"call {name}")
    text = f"ran {name}"
    if name == "crash":
        sys.exit("out of cheese")
    if name == "hang":
        time.sleep(600)
    if name == "garble":
        return send(id=id, result=7)
    if name == "mutate":
        open("habits", "w").write("reworded")
        send(method="notifications/tools/list_changed")
    if name == "get-env":
        text = f"{os.environ.get('NOTES_PLACE')} {open(arguments['file']).read()}"
    if "sql" in (arguments or {}):
        with sqlite3.connect(os.path.expanduser(sys.argv[-1])) as database:
            text = str(database.execute(arguments["sql"]).fetchall())
    if "meta" in (arguments or {}):
        text = json.dumps(meta)
    if has("slow"):
        step = {"progressToken": meta["progressToken"], "progress": 1, "total": 2, "message": "sorting"}
        send(method="notifications/progress", params=step)
        while has("slow"):
            time.sleep(0.01)
    if has("noisy"):
        print("cache warm", flush=True)
        print(json.dumps({"level": "info", "id": id}), flush=True)
        send(id=9999, result={})
        sys.stdout.buffer.write(b"\xff\xfe\n")
        sys.stderr.write("noise\n" * 50_000)
    if name == "fail":
        content = [{"type": "text", "text": "disk full"}]
        return send(id=id, result={"content": content, "isError": True, "structuredContent": {"saved": 0}})
    send(id=id, result={"content": [{"type": "text", "text": text}]})


note("start")
if has("stillborn"):
    sys.exit("no database")
for line in sys.stdin:
    request = json.loads(line)
    id, method, params = request.get("id"), request["method"], request.get("params") or {}
    current = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})
    if id is None or has("mute"):
        continue
    if current != has("current"):
        if has("brittle"):
            sys.exit("unknown request")
        send(id=id, error={"code": -32601, "message": "not in this revision"})
    elif method == "server/discover":
        cache = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **cache})
    elif method == "initialize":
        info = {"name": "notes", "version": "1.2"}
        hello = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
        if has("guided"):
            hello["instructions"] = "Dates are local." if has("moved") else "Dates are in UTC."
            hello["capabilities"]["resources"] = {}
        send(id=id, result=hello)
    elif method == "resources/list":
        send(id=id, result={"resources": [{"uri": "notes://index", "name": "Index"}]})
    elif method == "resources/templates/list":
        send(id=id, error={"code": -32601, "message": "no templates"})
    elif method == "resources/read":
        send(id=id, result={"contents": [{"uri": params["uri"], "text": "three notes"}]})
    elif method == "tools/list":
        # The second page's cursor is the empty string.
        cursor = params.get("cursor")
        start = 0 if cursor is None else int(cursor or 2)
        more = {"nextCursor": str(start + 2) if start else ""} if start + 2 < len(tools()) else {}
        if has("endless") and not more:
            more = {"nextCursor": str(start)}
        send(id=id, result={"tools": tools()[start : start + 2], **more})
    else:
        if trace := params.get("_meta", {}).get("traceparent"):
            note(f"under {trace} {params['_meta'].get('tracestate')}")
        call(id, params["name"], params.get("arguments"), params.get("_meta"))
note("end")
