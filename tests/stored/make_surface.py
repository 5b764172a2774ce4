"""Records the public surface of a release, which every later one is tested against.

Run it from tests, with that release and all its extras installed: python -m stored.make_surface RELEASE
A file that is here is never written again: it stands for the programs that users have written.
"""

import json
import sys
from pathlib import Path

from stored.command_surface import EXAMPLES, OPEN_FLAGS, describe_commands, describe_json, listed_choices, refusal
from stored.python_surface import describe_python


def describe():
    return {
        "python": describe_python(),
        "commands": describe_commands(),
        "choices": {line: listed_choices(refusal(line)) for line in OPEN_FLAGS},
        "json": {example.line: describe_json(example) for example in EXAMPLES},
    }


def layout(item, indent=""):
    """JSON with each list on one line."""
    if not isinstance(item, dict):
        return json.dumps(item)
    lines = [f"{indent}  {json.dumps(key)}: {layout(value, indent + '  ')}" for key, value in item.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    (release,) = sys.argv[1:]
    path = Path(__file__).with_name(f"surface-{release}.json")
    if path.exists():
        sys.exit(f"{path.name} is already recorded")
    path.write_text(layout(describe()) + "\n")
