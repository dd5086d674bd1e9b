"""Follows the manual as a reader would. In a console block, `...` stands for any text."""

import re
import subprocess

from tests.scratch import ROOT, environment


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def section(name, title):
    """With no title, what comes before the first heading."""
    opening, *rest = page(name).split("\n## ")
    return opening if title is None else next(each for each in rest if each.startswith(f"{title}\n"))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def shell(line, folder, **env):
    return subprocess.run(["sh", "-c", line], cwd=folder, env=environment(**env), capture_output=True, encoding="utf-8")


def follow(text, folder, **env):
    """Runs each console block, and saves each other block under the name in its first line, in their order."""
    steps = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert any(language == "console" for language, _ in steps)
    for language, block in steps:
        if language == "console":
            run_session(block, folder, **env)
        else:
            path = folder / re.match(r"{?# (\S+)", block)[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(block, encoding="utf-8")


def run_session(session, folder, **env):
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        done = shell(line, folder, **env)
        printed = f"$ {line}\n{done.stdout}{done.stderr}"
        assert done.returncode == ("Blocked" in shown or '"passed": false' in shown), printed
        assert re.match(".*".join(map(re.escape, re.split(r"\n?\.\.\.\n?", shown))), done.stdout, re.DOTALL), printed
