"""`lint` on published templates and real folders, and on defects seeded into the sound ones.

python -m benchmarks.lint [--every N]

transformers renders each defect's witness again, and a reading of that output which shares no code with tokcompat
confirms it. The same readings decide whether a seed took.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from transformers.utils.chat_template_utils import render_jinja_template

from benchmarks.templates import TOKENS, by_transformers
from tests import tiny
from tests.comparing import with_pattern
from tests.downloads import HUB, fetch
from tests.scratch import tokcompat
from tokcompat import analysis
from tokcompat.core.options import Options
from tokcompat.formats.canonical import stand_ins
from tokcompat.runtimes.child import Children
from tokcompat.sources.folder import from_path

SYSTEM, USER, ANSWER = ({"role": role, "content": f"{role.title()} words"} for role in ("system", "user", "assistant"))
TOOL = {
    "name": "find",
    "description": "Finds.",
    "parameters": {"type": "object", "properties": {"q": {"type": "string"}}},
}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "find", "arguments": {"q": "needle"}}}
CALLING = {"messages": [USER, {"role": "assistant", "content": "", "tool_calls": [CALL]}]}
CALLING["tools"] = [{"type": "function", "function": TOOL}]
MARKER = re.compile(r"<[|｜][^\s<>]+[|｜]>|<\|?\w+_of_\w+>|<\|turn>|<turn\|>|\[/?INST\]|<[BE]OS>")


def prompt(template, *messages, **settings):
    output = by_transformers(template, {"messages": list(messages), **settings})
    return output if isinstance(output, str) else None


def texts_of(message):
    content = message.get("content") or []
    texts = [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    calls = (call["function"]["arguments"].values() for call in message.get("tool_calls", ()))
    return texts + [value[:6] for values in calls for value in values if isinstance(value, str)]


def marked(template, *messages):
    prompts, spans = render_jinja_template(
        [list(messages)], chat_template=template, return_assistant_tokens_mask=True, **TOKENS
    )
    return "".join(prompts[0][start:end] for start, end in spans[0])


def is_confirmed(finding, template):
    conversation = finding.witness.input
    output, sent = by_transformers(template, conversation), sum(map(texts_of, conversation["messages"]), [])  # noqa: RUF017
    if finding.rule == "template-fails":
        # raise_exception raises the base class itself.
        return isinstance(output, Exception) and type(output).__name__ != "TemplateError"
    if finding.rule == "prompt-prefix-broken":
        asking = {**conversation, "messages": conversation["messages"][:-1], "add_generation_prompt": True}
        return not output.startswith(re.sub(r"<think>\s*(</think>\s*)?$", "", by_transformers(template, asking)))
    counts = [output.count(text) for text in sent]
    return {"prompt-drops-content": 0 in counts, "prompt-repeats-content": max(counts) > 1}.get(finding.rule, False)


def replaced(text, pattern, replacement):
    """The text with one match replaced, for each match from the last on."""
    for match in reversed(list(re.finditer(pattern, text))):
        yield text[: match.start()] + match.expand(replacement) + text[match.end() :]


def parses(text):
    """Whether the text from its first brace to its last is JSON."""
    try:
        return json.loads(text[text.index("{") : text.rindex("}") + 1]) is not None
    except ValueError:
        return False


def call_in(template):
    return (prompt(template, *CALLING["messages"], tools=CALLING["tools"]) or "").rpartition(USER["content"])[2]


def template_seeds(text):
    """For each seed: the rule that must name it, edits to try, and whether an edit has brought the defect in."""
    answered = prompt(text, USER, ANSWER)

    def has_other_prompt(edited):
        asking = prompt(edited, USER, add_generation_prompt=True)
        is_reasoning = asking and "think" in asking[-30:]
        return (
            asking and not is_reasoning and prompt(edited, USER, ANSWER) == answered and not answered.startswith(asking)
        )

    def count_of(message, *messages):
        return lambda edited: (prompt(edited, *messages) or message["content"]).count(message["content"])

    def crashes(edited):
        return "UndefinedError" in repr(by_transformers(edited, {"messages": [USER, ANSWER]}))

    loop = r"(for (\w+) in \w*messages[^%]*?)(\s*-?%})"
    of_system, of_answer = count_of(SYSTEM, SYSTEM, USER), count_of(ANSWER, USER, ANSWER)
    yield (
        "space for a newline",
        "prompt-prefix-broken",
        replaced(text, r"""(?<=\w|>)(\\n|\n)(?=['"])""", " "),
        has_other_prompt,
    )
    yield (
        "text lost from the prompt",
        "prompt-prefix-broken",
        replaced(text, r"(assistant|model)(?=\\n|\n|<|\|)", r"\1s"),
        has_other_prompt,
    )
    yield (
        "loop skips answers",
        "prompt-drops-content",
        replaced(text, loop, r"\1 if \2.role != 'assistant'\3"),
        lambda edited: of_answer(edited) == 0,
    )
    yield (
        "system turn dropped",
        "prompt-drops-content",
        replaced(text, r"messages\[0\](\['content'\]|\.content)", "''"),
        lambda edited: of_system(edited) == 0,
    )
    yield (
        "system turn twice",
        "prompt-repeats-content",
        replaced(text, r"(messages\[0\](\['content'\]|\.content))", r"(\1 ~ \1)"),
        lambda edited: of_system(edited) > 1,
    )
    yield (
        "misspelt field",
        "template-fails",
        replaced(text, r"(?<=\.)content\b|(?<=\[')content(?='\])", "contnet"),
        crashes,
    )
    if parses(call_in(text)):
        is_broken = lambda edited: '"needle"' in call_in(edited) and not parses(call_in(edited))  # noqa: E731
        yield "brace lost", "call-not-json", replaced(text, r"""(?<=['"])}(?!})""", ""), is_broken
        yield (
            "arguments not encoded",
            "call-not-json",
            replaced(text, r"(arguments['\]]*) *\| *tojson(\([^)]*\))?", r"\1 | string"),
            lambda edited: '"name"' in call_in(edited) and not parses(call_in(edited)),
        )
    if answered and "endgeneration" in text:
        unmarked = re.sub(r"\{%(-?) *(end)?generation *(-?)%}", r"{#\1 \3#}", text)
        whole = [f"{{% generation %}}{unmarked}{{% endgeneration %}}"]
        yield (
            "marks around everything",
            "loss-mask-wrong",
            whole,
            lambda edited: USER["content"] in marked(edited, USER, ANSWER),
        )
        # The last thing that a marked block writes moves behind it.
        moved = replaced(text, r"(\{\{[^{}]*}})(\s*\{%-? *endgeneration *-?%})", r"\2\1")
        end = MARKER.findall(marked(text, USER, ANSWER).rpartition(ANSWER["content"])[2])
        yield (
            "stop token unmarked",
            "loss-mask-wrong",
            moved,
            lambda edited: end and end[-1] not in marked(edited, USER, ANSWER).rpartition(ANSWER["content"])[2],
        )


def as_folder(text, template=None, stops=True):
    """A model whose special tokens are the markers of `text`, and which stops at those that end an answer."""
    later = prompt(text, USER, ANSWER, USER, add_generation_prompt=True) or ""
    endings = (
        each.partition(ANSWER["content"])[2].partition(USER["content"])[0]
        for each in (prompt(text, USER, ANSWER) or "", later)
    )
    document = with_pattern(tiny.byte_bpe(), stand_ins.LLAMA3)
    for marker in dict.fromkeys(["<BOS>", "<EOS>", "<other>", *MARKER.findall(text + later)]):
        document = document if marker in document["model"]["vocab"] else tiny.appended(document, marker)
    ids = {each["content"]: each["id"] for each in document["added_tokens"]}
    ends = [marker for ending in endings for marker in MARKER.findall(ending)[:1]]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<BOS>", "eos_token": "<EOS>"}
    files = {"tokenizer.json": document, "tokenizer_config.json": config, "chat_template.jinja": template or text}
    return files | {
        "generation_config.json": {"eos_token_id": [ids[end] for end in (ends if stops else ["<other>"])]}
    }, ends


def folder_seeds(text):
    if as_folder(text)[1]:
        yield "wrong stop ID", "stop-misses-turn-end", as_folder(text, stops=False)[0]
    whole = prompt(text, USER, ANSWER, add_generation_prompt=False)
    for edited in replaced(text, r"(<[|｜]?\w)(\w)(?!\2)([A-Za-z])(?=[\w▁]*[|｜]?>)", r"\1\3\2"):
        now = prompt(edited, USER, ANSWER)
        if whole and now and set(MARKER.findall(now)) - set(MARKER.findall(text + whole)):
            yield "misspelt marker", "marker-not-a-token", as_folder(text, edited)[0]
            break


def defects(files, children, name=""):
    with tempfile.TemporaryDirectory() as folder:
        return analysis.lint(from_path(tiny.write(folder, files) / name), Options(), children).defects


def took(test, edited):
    try:
        return test(edited)
    except Exception:
        return False


def seconds(*arguments, status):
    def once():
        start = time.perf_counter()
        tokcompat(*arguments, status=status)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(9))


def speed(*left_out):
    with tempfile.TemporaryDirectory() as scratch:
        ignored = shutil.ignore_patterns(*left_out)
        old, new = (shutil.copytree(fetch("smollm2"), Path(scratch, name), ignore=ignored) for name in ("old", "new"))
        config = new / "tokenizer_config.json"
        config.write_text(config.read_text(encoding="utf-8").replace("helpful", "kind"), encoding="utf-8")
        return seconds("lint", new, status=0), seconds("diff", old, new, status=1)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--every", type=int, default=1, help="seed only every Nth sound template")
    every = parser.parse_args().every
    paths = [path for name in ("templates", "axolotl-templates") for path in sorted(fetch(name).glob("*.jinja"))]
    true, false, sound, seeded, named = Counter(), [], [], Counter(), Counter()
    with Children() as children:
        for name in HUB:
            false += [(name, each.rule) for each in analysis.lint(from_path(fetch(name)), Options(), children).defects]
        for path in paths:
            text = path.read_text(encoding="utf-8")
            found = defects({"a.jinja": text}, children, "a.jinja")
            true.update(each.rule for each in found if is_confirmed(each, text))
            false += [(path.name, each.rule) for each in found if not is_confirmed(each, text)]
            sound += [] if found else [(path.name, text)]
        for name, text in sound[::every]:
            tried = [
                (seed, rule, defects({"a.jinja": edited}, children, "a.jinja"))
                for seed, rule, edits, test in template_seeds(text)
                if (edited := next((each for each in edits if took(test, each)), None))
            ]
            if not defects(as_folder(text)[0], children):
                tried += [(seed, rule, defects(files, children)) for seed, rule, files in folder_seeds(text)]
            for seed, rule, found in tried:
                seeded[seed] += 1
                named[seed] += (is_named := any(rule in each.defects for each in found))
                print(*() if is_named else ("missed:", name, seed, "\n"), end="", file=sys.stderr)
    print(f"{len(paths)} templates and {len(HUB)} folders; {len(paths) - len(sound)} templates have a defect")
    print(f"True defects: {true.total()} {dict(true)}\nFalse defects: {len(false)} {false}")
    for seed in seeded:
        print(f"{seed:<28}{named[seed]:>4} of {seeded[seed]}")
    print(f"Seeded defects named: {named.total()} of {seeded.total()}, {named.total() / seeded.total():.1%}")
    print("SmolLM2: lint {:.2f} s, diff of a template edit {:.2f} s".format(*speed()))
    print("Without vocab.json and merges.txt: {:.2f} s and {:.2f} s".format(*speed("vocab.json", "merges.txt")))
    return bool(false) or named.total() < 0.95 * seeded.total()


if __name__ == "__main__":
    sys.exit(main())
