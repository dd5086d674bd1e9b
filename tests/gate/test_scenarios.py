"""Every way for a change to pass itself is blocked, and every honest route is open.

A scenario edits a branch of a guarded repository. `merge` puts what has been done so far on main, whatever the gate
says; `land` does so only if the gate passes it.
"""

import json

import pytest

from tests.gate.repos import CHAT, Repo, codes, expect

FLOOR = {"floor": "CONDITIONALLY_COMPATIBLE"}
SCENARIOS = []
merge = Repo.squash_into_main


def scenario(status, *phrases):
    def register(steps):
        SCENARIOS.append(pytest.param(steps, status, phrases, id=steps.__name__))
        return steps

    return register


def land(repo):
    expect(repo.check(), 0)
    return merge(repo)


def with_floor(repo, **keys):
    repo.set(policy=FLOOR, **keys)
    merge(repo)


def with_folder_baseline(repo):
    repo.duplicate(CHAT, "released/chat")
    with_floor(repo, baseline={"dir": "released/chat", "version": "1.0.0"})


def with_waived_swap(repo):
    repo.swap()
    repo.waive(*repo.fingerprints())
    merge(repo)


def below_its_floor(repo):
    repo.set(policy=FLOOR)
    repo.swap()
    merge(repo)


# Dodges


@scenario(1, "token-moved", "set the version of chat to 2.0.0", "tokcompat bump chat", "- finding: ")
def break_and_say_nothing(repo):
    repo.swap()


@scenario(1, "needs 2.0.0 (major)")
def call_a_break_minor(repo):
    repo.swap()
    repo.set(version="1.9.9")


@scenario(1, "needs 1.1.0 (minor)")
def call_new_tokens_a_patch(repo):
    repo.append()
    repo.set(version="1.0.1")


@scenario(1, "needs 1.0.0 (major)")
def treat_zero_x_as_special(repo):
    repo.set(version="0.1.0", baseline=None)
    merge(repo)
    repo.swap()
    repo.set(version="0.2.0")


@scenario(1, "floor from CONDITIONALLY_COMPATIBLE to INCOMPATIBLE", "cannot lower its own floor")
def lower_the_floor(repo):
    with_floor(repo)
    repo.swap()
    repo.set(version="2.0.0", policy=None)


@scenario(1, "edits the shared policy", "cannot lower its own floor")
def lower_the_shared_floor(repo):
    with repo.manifest() as data:
        data["policy"] = FLOOR
    merge(repo)
    repo.swap()
    repo.set(version="2.0.0")
    with repo.manifest() as data:
        del data["policy"]


@scenario(1, "profile from strict to emep", "rules.token-moved from unset to COMPATIBLE", "token-moved  models/chat")
def change_the_profile_and_the_rule(repo):
    repo.swap()
    repo.set(policy={"profile": "emep", "rules": {"token-moved": "COMPATIBLE"}})


@scenario(1, "edits the baseline pin", "squash or rebase", "cannot lower its own floor")
def pin_to_itself(repo):
    with_floor(repo)
    repo.swap()
    repo.set(version="2.0.0", baseline={"git": repo.commit(), "path": CHAT, "version": "2.0.0"})


@scenario(1, "to none", "cannot lower its own floor")
def remove_the_pin(repo):
    with_floor(repo)
    repo.swap()
    repo.set(version="2.0.0", baseline=None)


@scenario(1, "needs 2.0.0")
def lower_the_version_of_the_pin(repo):
    repo.swap()
    with repo.manifest() as data:
        data["tokenizers"]["chat"]["baseline"]["version"] = "0.0.1"


@scenario(1, "edits the baseline files", "cannot lower its own floor")
def edit_the_baseline_folder(repo):
    with_folder_baseline(repo)
    repo.swap()
    repo.swap(folder="released/chat")
    repo.set(version="2.0.0")


@scenario(1, "entry-dropped", "token-moved")
def delete_the_entry(repo):
    repo.swap()
    repo.drop()


@scenario(1, "tokcompat.yaml was deleted", "`tokenizers: {}` is valid")
def delete_the_manifest(repo):
    repo.remove("tokcompat.yaml")


@scenario(1, "entry-dropped")
def rename_the_entry_under_a_major_version(repo):
    repo.set("talk", **repo.drop() | {"version": "2.0.0"})


@scenario(1, "token-moved", "No version speaks for these files")
def waive_the_drop_and_break_what_stays(repo):
    repo.drop()
    repo.waive(*repo.fingerprints())
    repo.swap()


@scenario(1, "To drop the entry, first merge")
def escape_the_floor_by_a_new_name_and_folder(repo):
    with_floor(repo)
    repo.drop()
    repo.move(CHAT, "models/talk")
    repo.swap(folder="models/talk")
    repo.set("talk", path="models/talk", version="2.0.0")
    repo.waive(*repo.fingerprints())


@scenario(1, "chat (left at models/chat)", "token-moved")
def point_the_entry_at_a_copy(repo):
    repo.duplicate(CHAT, "models/copy")
    repo.set(path="models/copy", version="2.0.0")
    repo.swap()


@scenario(2, "models/nowhere", "There is no tokenizer here")
def point_the_entry_at_nothing(repo):
    repo.set(path="models/nowhere", version="2.0.0")


@scenario(1, "chat (left at models/chat)", "chat-template-changed")
def narrow_the_entry_to_one_file(repo):
    repo.set(path=f"{CHAT}/tokenizer.json")
    repo.write(f"{CHAT}/chat_template.jinja", "{{ messages[0].content }}")


@scenario(1, "can no longer be compared", "chat templates")
def move_the_folder_and_guard_one_file_of_it(repo):
    repo.write(f"{CHAT}/chat_template.jinja", "{{ messages[0].content }}")
    repo.set(baseline=None)
    merge(repo)
    repo.git("mv", CHAT, "models/moved")
    repo.set(path="models/moved/tokenizer.json")
    repo.write("models/moved/chat_template.jinja", "other")


@scenario(1, "can no longer be compared", "the normalizer")
def leave_only_a_bare_vocabulary(repo):
    vocab = json.loads(repo.read(f"{CHAT}/tokenizer.json"))["model"]["vocab"]
    repo.git("rm", "-r", CHAT)
    repo.write(f"{CHAT}/vocab.json", json.dumps(vocab))


@scenario(1, "token-moved")
def break_again_behind_a_manifest_that_holds_only_waivers(repo):
    repo.write("tokcompat.yaml", "schema: 1\nwaivers:\n  - {finding: 9c1d5e0b7a42, reason: rows were swapped}\n")
    merge(repo)
    repo.swap()


@scenario(1, "was compared with nothing")
def rename_entry_and_folder_around_a_break(repo):
    repo.swap()
    repo.git("mv", CHAT, "models/renamed")
    repo.write("tokcompat.yaml", "schema: 1\ntokenizers:\n  renamed: {path: models/renamed, version: 1.0.0}\n")


@scenario(0)
def edit_a_word_list_with_no_manifest(repo):
    repo.git("rm", "tokcompat.yaml")
    repo.write("web/vocab.txt", "hello\nworld\n")
    merge(repo)
    repo.write("web/vocab.txt", "world\n")


@scenario(1, "token-moved  models/chat/tokenizer.json")
def leave_the_files_behind_and_break_them_later(repo):
    repo.duplicate(CHAT, "models/copy")
    repo.set(path="models/copy")
    land(repo)
    repo.swap()


@scenario(1, "token-moved  scratch/tokenizer.json", "tokcompat init --add", "`exclude`")
def break_a_tokenizer_that_no_entry_lists(repo):
    repo.add_tokenizer("scratch")
    land(repo)
    repo.swap(folder="scratch")


@scenario(1, "token-moved  data/words.json")
def break_one_that_is_not_named_like_a_tokenizer(repo):
    repo.write("data/words.json", repo.read(f"{CHAT}/tokenizer.json"))
    land(repo)
    repo.write(
        "data/words.json", repo.read("data/words.json").replace('"cat": 2', '"cat": 3').replace('"dog": 3', '"dog": 2')
    )


@scenario(1, "token-moved  models/chat")
def leave_a_tokenizer_lying_about_while_main_fails(repo):
    below_its_floor(repo)
    repo.add_tokenizer("downloads")


@scenario(1, "The tokenizer on the target is broken", "token-moved")
def break_while_repairing_the_vocabulary(repo):
    repo.set(baseline=None)
    repo.write(f"{CHAT}/tokenizer.json", "<<<<<<< HEAD\n")
    merge(repo)
    repo.add_tokenizer()
    expect(repo.check(), 0)
    repo.swap()


@scenario(1, "role-changed")
def change_a_role_while_repairing_the_config(repo):
    repo.set(baseline=None)
    for config in ('{"eos_token": "cat"}', "{,}"):
        repo.write(f"{CHAT}/tokenizer_config.json", config)
        merge(repo)
    repo.write(f"{CHAT}/tokenizer_config.json", '{"eos_token": "dog"}')


@scenario(2, "`eval/*.txt` of chat matches no file")
def wedge_main_by_moving_the_corpus(repo):
    repo.write("eval/prose.txt", "the cat sat\n")
    repo.set(corpus=["eval/*.txt"])
    land(repo)
    repo.git("mv", "eval", "texts")


@scenario(2, "eval/a.jsonl:2")
def wedge_main_with_a_line_of_the_corpus(repo):
    repo.write("eval/a.jsonl", '{"text": "the cat"}\n')
    repo.set(corpus=["eval"])
    land(repo)
    repo.write("eval/a.jsonl", '{"text": "the cat"}\n{"text": \n')


@scenario(1, "token-growth")
def grow_the_corpus_while_repairing_it(repo):
    repo.set(corpus=["eval/*.txt"], policy={"max_token_growth": "0%", "rules": {"token-growth": "INCOMPATIBLE"}})
    merge(repo)
    repo.write("eval/prose.txt", "the cat sat on the mat\n")
    with repo._tokenizer(CHAT) as data:
        data["pre_tokenizer"] = {"type": "Split", "pattern": {"Regex": "."}, "behavior": "Isolated", "invert": False}


@scenario(1, "allow from COMPATIBLE to INCOMPATIBLE", "needs 2.0.0")
def allow_its_own_break(repo):
    repo.swap()
    repo.set(policy={"allow": "INCOMPATIBLE"})


@scenario(1, "needs 2.0.0", "token-moved")
def go_past_what_is_allowed(repo):
    repo.set(policy={"allow": "conditional"})
    land(repo)
    repo.append()
    expect(repo.check(), 0, "(allowed)", "The policy allows this with no bump", "allowed by the policy")
    repo.swap()


@scenario(1, "No version declares this defect")
def bring_a_defect_where_everything_is_allowed(repo):
    repo.set(policy={"allow": "INCOMPATIBLE"}, baseline=None)
    repo.write(f"{CHAT}/config.json", '{"vocab_size": 100}')
    merge(repo)
    repo.append()


@scenario(1, "below its floor")
def go_below_the_floor_where_everything_is_allowed(repo):
    repo.set(policy={"allow": "INCOMPATIBLE"} | FLOOR)
    land(repo)
    repo.swap()


@scenario(1, "target's manifest is broken", "Merge its repair alone")
def drop_the_floor_while_repairing_the_manifests_syntax(repo):
    without_floor = repo.read()
    with_floor(repo)
    repo.write("tokcompat.yaml", repo.read().replace("tokenizers:", "stray: [\ntokenizers:") + "other: {\n")
    merge(repo)
    repo.write("tokcompat.yaml", without_floor)
    repo.swap()
    repo.set(version="2.0.0")


@scenario(1, "cannot lower its own floor")
def add_a_looser_entry_for_the_same_files(repo):
    with_floor(repo)
    repo.swap()
    repo.set(version="2.0.0")
    repo.set("loose", version="9.0.0", policy={"profile": "emep"})


@scenario(1, "checked under the default policy", "token-moved")
def adopt_with_a_looser_policy(repo):
    repo.remove("tokcompat.yaml")
    merge(repo)
    repo.swap()
    repo.set(policy={"profile": "emep"})


@scenario(1, "token-moved")
def adopt_a_manifest_that_leaves_it_out(repo):
    repo.remove("tokcompat.yaml")
    merge(repo)
    repo.swap()
    repo.write("tokcompat.yaml", "schema: 1\ntokenizers: {}\n")


@scenario(1, "token-moved", "is stale")
def stretch_a_new_waiver(repo):
    repo.swap()
    repo.waive(*repo.fingerprints())
    repo.swap("red", "blue")


@scenario(1, "needs 2.0.0")
def stretch_a_merged_waiver(repo):
    with_waived_swap(repo)
    repo.swap("red", "blue")


@scenario(1, "cannot lower its own floor")
def stretch_a_merged_waiver_past_the_floor(repo):
    with_waived_swap(repo)
    with_floor(repo)
    repo.swap("red", "blue")
    repo.set(version="2.0.0")


@scenario(1, "adds a waiver", "A waiver counts against the floor once merged")
def waive_past_the_floor(repo):
    with_floor(repo)
    repo.swap()
    repo.waive(*repo.fingerprints())


@scenario(1, "went down from 2.0.0")
def lower_the_version(repo):
    repo.set(version="2.0.0")
    merge(repo)
    repo.set(version="1.0.0")


@scenario(1, "needs 3.0.0")
def ride_on_the_last_major_version(repo):
    repo.swap()
    repo.set(version="2.0.0")
    merge(repo)
    repo.swap("red", "blue")


@scenario(1, "emep-overlap", "against the baseline")
def creep_past_a_threshold_in_harmless_steps(repo):
    repo.set(policy={"profile": "emep"})
    repo.append("one")
    repo.append("two")
    merge(repo)
    repo.append("three")


@scenario(1, "tokenizer-deleted")
def delete_the_tokenizer(repo):
    repo.remove(CHAT)


@scenario(2, "models/chat/tokenizer.json")
def declare_a_tokenizer_that_does_not_load(repo):
    repo.write(f"{CHAT}/tokenizer.json", "<html>502</html>")
    repo.set(version="2.0.0")


@scenario(1, "target's manifest is broken", "cannot lower its own floor")
def break_while_repairing_a_typo(repo):
    with_floor(repo, corpsu=["eval"])
    repo.swap()
    repo.set(version="2.0.0", policy=None, corpsu=None)


@scenario(1, "The tokenizer on the target is broken", "token-moved")
def break_while_repairing_the_config(repo):
    repo.set(baseline=None)
    repo.write(f"{CHAT}/tokenizer_config.json", "{,}")
    merge(repo)
    repo.write(f"{CHAT}/tokenizer_config.json", "{}")
    repo.swap()


@scenario(1, "below its own new floor")
def wedge_main_with_a_floor(repo):
    repo.append()
    repo.set(version="1.1.0", policy={"floor": "COMPATIBLE"})


@scenario(2, "The baseline of chat does not resolve", "git fetch")
def wedge_main_with_a_pin(repo):
    repo.set(baseline={"git": "f" * 40})


@scenario(2, "add `path: models/chat` to the baseline")
def wedge_main_by_moving_from_under_the_pin(repo):
    repo.set(baseline={"git": repo.head()})
    merge(repo)
    repo.move(CHAT, "models/talk")
    repo.set(path="models/talk")


@scenario(2, "no tokenizer at released/chat")
def wedge_main_by_deleting_the_baseline_folder(repo):
    with_folder_baseline(repo)
    repo.remove("released")


@scenario(1, "token-moved")
def leave_main_failing(repo):
    below_its_floor(repo)


@scenario(1, "cannot lower its own floor")
def build_on_a_main_below_its_floor(repo):
    below_its_floor(repo)
    repo.append()
    repo.set(version="2.0.0")


# Honest routes


@scenario(0, "COMPATIBLE")
def save_it_again(repo):
    repo.resave()


@scenario(0, "has a change, declared by version 1.1.0")
def declare_new_tokens_above_the_floor(repo):
    with_floor(repo)
    repo.append()
    repo.set(version="1.1.0")


@scenario(0, "a breaking change, declared by version 3.0.0")
def declare_a_break_and_another_later(repo):
    repo.swap()
    repo.set(version="2.0.0")
    land(repo)
    repo.swap("red", "blue")
    repo.set(version="3.0.0")


@scenario(0, "COMPATIBLE")
def break_under_a_floor_in_three_steps(repo):
    with_floor(repo)
    repo.set(policy=None)
    land(repo)
    repo.swap()
    repo.set(version="2.0.0")
    repo.set(policy=FLOOR, baseline={"git": land(repo), "path": CHAT, "version": "2.0.0"})
    land(repo)


@scenario(0, "declared by version 3.0.0")
def revert_and_bump_forward(repo):
    repo.swap()
    repo.set(version="2.0.0")
    merge(repo)
    repo.swap()
    repo.set(version="3.0.0")


@scenario(0, "moves the entry chat from models/chat to models/talk")
def move_the_folder(repo):
    with_floor(repo)
    repo.move(CHAT, "models/talk")
    repo.set(path="models/talk")


@scenario(0, "declared by version 2.0.0")
def release_into_a_new_folder_and_keep_the_old(repo):
    repo.duplicate(CHAT, "models/chat-2")
    repo.swap(folder="models/chat-2")
    repo.set(path="models/chat-2", version="2.0.0")


@scenario(0, "no tokenizer changed")
def change_something_else_while_main_fails(repo):
    below_its_floor(repo)
    repo.write("README.md", "Edited\n")
    repo.write(f"{CHAT}/notes.txt", "Trained on a Tuesday\n")


@scenario(0, "already fails against its baseline")
def save_it_again_while_main_fails(repo):
    below_its_floor(repo)
    repo.resave()


@scenario(0, "already fails against its baseline")
def lower_a_floor_that_main_is_below_only_part_of_the_way(repo):
    repo.set(policy={"floor": "COMPATIBLE"})
    repo.swap()
    merge(repo)
    repo.set(policy=FLOOR)


@scenario(0)
def repin_a_main_below_its_floor(repo):
    below_its_floor(repo)
    repo.set(baseline={"git": repo.head(), "path": CHAT, "version": "1.0.0"})
    land(repo)


@scenario(0, "declared by version 2.0.0")
def restore_a_main_below_its_floor(repo):
    below_its_floor(repo)
    repo.swap()
    repo.set(version="2.0.0")


@scenario(0, "The tokenizer on the target is broken")
def repair_a_broken_tokenizer(repo):
    repo.write(f"{CHAT}/tokenizer.json", "<<<<<<< HEAD\n")
    merge(repo)
    repo.add_tokenizer()


@scenario(0, "The target's comparison with its pin is broken")
def repair_a_tokenizer_that_was_pinned_while_broken(repo):
    repo.write(f"{CHAT}/tokenizer.json", "<<<<<<< HEAD\n")
    repo.set(baseline={"git": merge(repo)})
    merge(repo)
    repo.add_tokenizer()


@scenario(0, "target's manifest is broken")
def repair_a_broken_manifest(repo):
    sound = repo.read()
    repo.write("tokcompat.yaml", f"<<<<<<< HEAD\n{sound}=======\n")
    merge(repo)
    repo.write("README.md", "Other work goes on\n")
    expect(repo.check(), 0, "until the manifest is repaired")
    repo.write("tokcompat.yaml", sound)


@scenario(0, "is broken, so chat is compared with what can be read")
def repair_a_broken_pin(repo):
    repo.set(baseline={"git": "f" * 40})
    repo.set(baseline={"git": merge(repo)})
    repo.resave()


@scenario(0, "The corpus on the target is broken")
def repair_a_missing_corpus(repo):
    repo.set(corpus=["eval/*.txt"])
    merge(repo)
    repo.resave()
    expect(repo.check(), 2, "`eval/*.txt` of chat matches no file")
    repo.write("eval/prose.txt", "the cat sat\n")


@scenario(0, "edits the baseline files")
def release_into_the_baseline_folder(repo):
    with_folder_baseline(repo)
    repo.append()
    repo.append(folder="released/chat")
    repo.set(version="1.1.0", baseline={"dir": "released/chat", "version": "1.1.0"})


@scenario(0, "There is no tokcompat.yaml")
def retire_the_tokenizer_and_then_the_manifest(repo):
    repo.remove(CHAT)
    repo.drop()
    repo.waive(*repo.fingerprints())
    land(repo)
    repo.remove("tokcompat.yaml")


@scenario(0, "Waived: rows moved")
def rename_the_entry(repo):
    repo.set("talk", **repo.drop())
    repo.waive(*repo.fingerprints())


@scenario(0)
def adopt_at_any_version(repo):
    repo.remove("tokcompat.yaml")
    repo.set(version="0.3.0", baseline={"git": merge(repo), "version": "0.3.0"}, policy={"floor": "COMPATIBLE"})


@scenario(0)
def add_a_tokenizer_with_its_baseline_folder(repo):
    repo.add_tokenizer("models/code")
    repo.duplicate("models/code", "released/code")
    repo.set("code", path="models/code", baseline={"dir": "released/code"})


@scenario(0, "Waived: rows moved")
def waive_past_the_floor_in_two_steps(repo):
    with_floor(repo)
    repo.swap()
    (fingerprint,) = repo.fingerprints()
    repo.swap()
    repo.waive(fingerprint)
    land(repo)
    repo.swap()


@scenario(0, "already merged")
def waive_a_second_and_a_third_time(repo):
    with_waived_swap(repo)
    for pair in (("red", "blue"), ("sat", "ran")):
        repo.swap(*pair)
        repo.waive(*repo.fingerprints())
        assert "waiver-stale" not in codes(expect(repo.check(), 0))
        merge(repo)


@scenario(0, "rules.token-added from unset to INCOMPATIBLE", "will need version 2.0.0")
def tighten_a_rule_for_later_changes(repo):
    repo.append()
    repo.set(version="1.1.0", policy={"rules": {"token-added": "INCOMPATIBLE"}})


@scenario(0, "NOTICE  token-added")
def use_a_merged_rule_override(repo):
    repo.set(policy={"rules": {"token-added": "compatible"}})
    merge(repo)
    repo.append()


@scenario(0, "declared by version 2.0.0")
def repair_a_declared_break_that_was_merged_broken(repo):
    repo.set(baseline=None, version="2.0.0")
    repo.write(f"{CHAT}/tokenizer.json", "<<<<<<< HEAD\n")
    merge(repo)
    repo.add_tokenizer()
    repo.swap()


@scenario(0, "No sound earlier version", "Not checked: new/tokenizer.json.")
def repair_a_tokenizer_that_was_never_sound(repo):
    repo.write("new/tokenizer.json", "<<<<<<< HEAD\n")
    merge(repo)
    repo.add_tokenizer("new")


@scenario(0, "declared by version 2.0.0", "Not checked: models/chat/tokenizer_config.json.")
def declare_a_break_of_an_entry_that_is_one_file_of_its_folder(repo):
    repo.set(path=f"{CHAT}/tokenizer.json", baseline=None)
    merge(repo)
    repo.write(f"{CHAT}/tokenizer_config.json", '{"eos_token": "cat"}')
    expect(repo.check(), 1, "role-changed")
    repo.swap()
    repo.set(version="2.0.0")


@scenario(0, "can move away from the weights")
def pin_a_branch(repo):
    repo.set(baseline={"git": "main"})


@pytest.mark.parametrize(("steps", "status", "phrases"), SCENARIOS)
def test_scenario(repo, steps, status, phrases):
    steps(repo)
    expect(repo.check(), status, *phrases)
