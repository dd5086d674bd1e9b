"""A blocked report ends with the one step that fits it."""

from tests.gate.repos import CHAT, expect
from tokcompat import reports


def ending(repo):
    """The next step, which the decision follows."""
    report = expect(repo.check(), 1)
    assert reports.render(report, "markdown").count("**Next step") == 1
    shown = reports.render(report, "text")
    assert shown.count("Next step") == 1
    return shown[shown.index("Next step") : shown.rindex("Blocked: ")]


def test_a_swap_gets_its_fix_and_then_the_command(repo):
    repo.swap()
    step = ending(repo)
    assert "Next step: Restore the IDs, or move the embedding rows" in step
    assert step.endswith("tokcompat bump chat\n")
    assert "waive" not in step


def test_a_defect_gets_its_fix_and_no_version(origin):
    origin.write(f"{CHAT}/config.json", '{"vocab_size": 100}')
    origin.commit()
    origin.branch()
    origin.append()
    step = ending(origin)
    assert f"in chat, at {CHAT}/config.json:1. Resize the embedding" in step
    assert "bump" not in step


def test_below_the_floor_no_bump_is_offered(origin):
    origin.set(policy={"floor": "COMPATIBLE"})
    origin.commit()
    origin.branch()
    origin.swap()
    step = ending(origin)
    assert "Undo the change" in step
    assert "tokcompat bump" not in step


def test_nothing_is_called_declared_until_the_targets_manifest_is_repaired(origin):
    origin.set(version="2.0.0")
    repaired = origin.read()
    origin.write("tokcompat.yaml", "tokenizers: [\n")
    origin.commit()
    origin.branch()
    origin.write("tokcompat.yaml", repaired)
    origin.swap()
    assert "Next step: Merge the repair of tokcompat.yaml alone" in ending(origin)
    assert "declared" not in reports.render(expect(origin.check(), 1, "chat: blocked"), "text")
