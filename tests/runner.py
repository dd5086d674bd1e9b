"""Reads a step's log and output file by the rules of GitHub's runner."""

import re
from typing import NamedTuple

KNOWN = {"add-mask", "add-matcher", "debug", "endgroup", "error", "group", "notice", "set-output", "warning"}


class Command(NamedTuple):
    name: str
    properties: dict
    message: str


def commands(log):
    """The commands that the runner would obey."""
    obeyed, resume = [], None
    for line in re.split(r"\r\n|\r|\n", log):
        command = _parse(line)
        if resume:
            resume = None if command and command.name == resume else resume
        elif command and command.name == "stop-commands":
            resume = command.message
        elif command and command.name in KNOWN:
            obeyed.append(command)
    assert resume is None, "commands were stopped and never resumed"
    return obeyed


def outputs(content):
    pairs = re.findall(r"^([\w-]+)(?:=(.*)|<<(\w+)\n((?s:.*?))\n\3)$", content, re.MULTILINE)
    return {name: short or long for name, short, _, long in pairs}


def _parse(line):
    match = re.match(r"\s*::(\S+?)(?: (.*?))?::(.*)", line) or re.search(r"##\[(\S+?)(?: (.*?))?\](.*)", line)
    if not match:
        return None
    pairs = (pair.split("=", 1) for pair in (match[2] or "").split(",") if "=" in pair)
    properties = {name: _unescape(value.replace("%3A", ":").replace("%2C", ",")) for name, value in pairs}
    return Command(match[1], properties, _unescape(match[3]))


def _unescape(text):
    return text.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")
