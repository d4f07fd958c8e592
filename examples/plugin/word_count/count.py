"""A plugin: its arguments come as JSON on standard input, and what it prints is the result."""

import collections
import json
import re
import sys

path = json.load(sys.stdin)["path"]
try:
    with open(path, encoding="utf-8") as file:
        text = file.read()
except (OSError, UnicodeError) as error:
    sys.exit(f"cannot read {path}: {error}")

words = re.findall(r"\w+", text.lower())
frequent = dict(collections.Counter(words).most_common(3))
print(json.dumps({"lines": len(text.splitlines()), "words": len(words), "frequent": frequent}))
