"""The manual's examples run, its links lead somewhere, and its reference is current."""

import json
import os
import re
import sys

import pytest
import yaml

from tests import tiny
from tests.manual import blocks, page, run_session, shell
from tests.scratch import (
    EXAMPLE,
    ROOT,
    commit,
    copy,
    guarded_repository,
    run,
    swap,
    swapped_copy,
)
from tests.weights import checkpoints
from tokcompat.core.version import __version__
from tokcompat.reports import reference

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")

SETUP, COMMANDS = page("setup.md"), page("commands.md")
PAGES = {path: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}


@pytest.fixture
def repository(tmp_path):
    guarded_repository(tmp_path)
    (tmp_path / "eval").mkdir()
    records = [{"text": "the cat"}, {"messages": [{"role": "user", "content": "Hello"}]}]
    (tmp_path / "eval" / "chat.jsonl").write_text("\n".join(map(json.dumps, records)))
    swapped_copy(tmp_path / "retrained")
    return tmp_path


@pytest.mark.parametrize("session", blocks(COMMANDS, "console"), ids=lambda session: session[2:40].split("\n")[0])
def test_commands(session, repository):
    run_session(session, repository)


@pytest.mark.parametrize("name", ["weights.md", "caches.md"])
def test_from_blocked_to_shipped(name, repository):
    rows = json.loads((EXAMPLE / "config.json").read_bytes())["vocab_size"]
    tiny.write(
        repository / "models" / "chat", checkpoints.weights({checkpoints.EMBEDDING: checkpoints.normal(rows, 8)})
    )
    run_session("".join(blocks(page(name), "console")), repository)


def test_lint(repository):
    config = copy(repository / "never-stops") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"eos_token_id": 0}))
    run_session("".join(blocks(page("lint.md"), "console")), repository)


def test_first_steps(tmp_path):
    copy(tmp_path / "models" / "chat")
    run("git", "init", "--initial-branch=main", cwd=tmp_path)
    commit(tmp_path, "Add the tokenizer")
    (session,) = blocks(SETUP, "console")
    run_session(session, tmp_path)


def test_python_examples(repository):
    (api,) = blocks(COMMANDS, "python")
    script = f"{api}\ntest_the_tokenizer_still_fits_the_weights()"
    assert run(sys.executable, "-c", script, cwd=repository).stdout.startswith("token-moved")


def test_the_gitlab_job(tmp_path):
    (job,) = (yaml.safe_load(block)["tokcompat"] for block in blocks(SETUP, "yaml") if ".gitlab-ci.yml" in block)
    base = run("git", "rev-parse", "HEAD", cwd=guarded_repository(tmp_path)).stdout.strip()
    swap(tmp_path / "models" / "chat")
    commit(tmp_path, "Swap")
    env = {"GITLAB_CI": "true", "CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    assert shell(*job["script"], tmp_path, **env).returncode == 1
    (issue,) = json.loads((tmp_path / job["artifacts"]["reports"]["codequality"]).read_bytes())
    assert (issue["check_name"], issue["location"]["path"]) == ("token-moved", "models/chat/tokenizer.json")
    # Code Quality shows what is new since the target branch's own report.
    assert {"if": "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"} in job["rules"]


def test_the_actions_inputs_and_outputs_are_as_documented():
    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    assert set(re.findall(r"^\| `([\w-]+)` \|", SETUP, re.MULTILINE)) == {*action["inputs"], *action["outputs"]}
    workflows = [yaml.safe_load(block) for block in blocks(SETUP, "yaml") if "workflows/" in block]
    steps = [step for each in workflows for step in each["jobs"]["tokcompat"]["steps"]]
    ours = [step for step in steps if "/tokcompat@" in step.get("uses", "")]
    for folder in re.findall(r"\$RUNNER_\w+/[\w-]+", SETUP):
        assert folder in str(action["runs"])
    assert len(ours) == 3
    assert all(step.get("with", {}).keys() <= action["inputs"].keys() for step in ours)
    assert set(re.findall(r"\bv(\d+\.\d+\.\d+)", SETUP)) == {__version__}


def anchors(text):
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", text):
            linked = (path.parent / name).resolve() if name else path
            assert linked.exists() and (not anchor or anchor in anchors(PAGES[linked])), (path.name, name, anchor)


def test_the_manual_stays_short():
    assert sum(len(text.split()) for path, text in PAGES.items() if path.name != "rules.md") < 18_000


def test_the_readme_lists_every_page():
    readme = PAGES[ROOT / "README.md"]
    assert [path.name for path in PAGES if path.parent != ROOT and f"(docs/{path.name})" not in readme] == []


def row(name, label):
    """The cells after the first, in the page's one table row that starts with `label`."""
    (line,) = (line for line in page(name).splitlines() if line.startswith(f"| {label}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


def test_each_of_the_readmes_figures_is_that_of_its_own_row():
    figures = " ".join(PAGES[ROOT / "README.md"].partition("## Figures and limits\n\n")[2].partition("\n\n")[0].split())
    (pairs,) = re.findall(r"(?m)^([\d,]+) pairs: ", page("accuracy.md"))
    (misses, changes), (alarms, harmless), (blocked, others) = (
        re.match(r"([\d,]+) of ([\d,]+)", row("accuracy.md", label)[0]).groups()
        for label in ("**Misses**", "**False alarms**", "Edits that nothing showed, blocked")
    )
    claims = [
        f"We made {pairs} model-written edits",
        f"{changes} of them change something, and tokcompat blocked "
        f"{'all' if misses == '0' else f'all but {misses}'} of",
        f"Another {harmless} were harmless by construction, and it blocked {'none' if alarms == '0' else alarms} of",
        f"the other {others} matter, and it blocked {blocked} of",
    ]
    assert "| Commit | `check --staged` | `import yaml` | Ratio |" in page("speed.md")
    times = round(float(row("speed.md", "Nothing guarded |")[-1].strip("*")))
    claims += [f"no tokenizer takes about {'twice' if times == 2 else f'{times} times'} as long as `python"]
    for claim in claims:
        assert claim in figures
        figures = figures.replace(claim, "")
    assert not re.search(r"\d", figures), "tie each figure to its row here"


def test_the_rule_reference_is_current():
    assert page("rules.md") == reference.reference(), "run `make docs`"
