"""Finds the command lines of vLLM, SGLang and TGI in a config, wherever they stand, and reads them by flag name."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.source import Given
from tokcompat.gate.deploy_files import ConfigFile, Section, sections

# What a file that holds one has somewhere, in any case.
MARKS = "vllm|sglang|text-generation|storageUri"
_LAUNCHERS = {
    "vLLM": r"\bvllm(-rs)? serve\b|vllm\.entrypoints\.[\w.]+",
    "SGLang": r"sglang\.launch_server|\bsglang serve\b",
    "TGI": r"text-generation-launcher",
}
_IMAGES = {"vLLM": "vllm", "SGLang": "sglang", "TGI": "text-generation-inference"}
# In the order in which a container joins them.
_COMMAND_KEYS = ("entrypoint", "command", "cmd", "args", "extraArgs", "extra_args")
# Each setting, with its flags and then the keys that stand for them.
_FLAGS = {
    "model": ("--model", "--model-path", "--model-id", "storageUri", "modelURL"),
    "revision": ("--revision",),
    "tokenizer": ("--tokenizer", "--tokenizer-path"),
    "tokenizer_revision": ("--tokenizer-revision",),
    "chat_template": ("--chat-template", "chatTemplateConfigMap", "chatTemplate"),
    "variables": ("--default-chat-template-kwargs",),
}
_KEYS = [key for known in _FLAGS.values() for key in known if not key.startswith("--")]
_TGI_VARIABLES = {
    "MODEL_ID": "--model-id",
    "REVISION": "--revision",
    "TOKENIZER_CONFIG_PATH": "--tokenizer-config-path",
}
# These bear on the text too, in ways that only the server knows. Each has the value that it has when it is left out.
_UNMODELLED = {
    "--tokenizer-mode": "auto",
    "--chat-template-content-format": "auto",
    "--generation-config": "auto",
    **dict.fromkeys(
        ("--skip-tokenizer-init", "--tokenizer-config-path", "--hf-chat-template-name", "--hf-config-path")
    ),
    **dict.fromkeys(("--completion-template", "--exclude-tools-when-tool-choice-none", "--config")),
}
_NAMES_TOKENS = re.compile(r"^--(override-generation-config|hf-overrides|json-model-override-args).*(token_id|stop)")
# A word with a slash after one of these is that flag's value, and not the model.
_TAKES_A_PATH = re.compile(r"(name|path|dir|template|tokenizer|config|model|modules|plugin|revision|file|certs)$")
# A server's image also runs downloads, probes and benchmarks.
_OTHER_PROGRAM = re.compile(r"(\S*/)?((ba)?sh|python[\d.]*|hf|huggingface-cli|curl|wget|cp|sleep|vllm(?= bench))( |$)")
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*")| #[^\n]*""")
_VARIABLE = re.compile(r"\$\$?(?:\{(\w+)(?::?-([^}]*))?\}|\((\w+)\)|(\w+))")
# The variables of a file such as .env, by its path from the config's folder.
EnvFiles = Callable[[str], Mapping[str, Given]]


def servers_in(
    config: ConfigFile, within: Sequence[Section], env_files: EnvFiles
) -> Iterator[tuple[Section, dict[str, Given]]]:
    """Each section that starts a server, with its settings."""
    found: list[Section] = []
    for section in (each for root in within for each in sections(root)):
        if (
            section.children
            # Compose keeps blocks for reuse under such keys.
            and not any(str(each.key).startswith("x-") and each not in within for each in section.path[1:2])
            and not any(each in found for each in section.path)
            and (settings := _settings(config, section, env_files))
        ):
            found.append(section)
            yield section, settings


def _settings(config: ConfigFile, section: Section, env_files: EnvFiles) -> dict[str, Given] | None:
    children, image = dict(section.children), _image(config, section)
    image = image and image._replace(value=_expanded(image.value, env_files(".env")))
    # vLLM's Helm chart keeps some of a model's settings one level down.
    children |= children["vllmConfig"].children if "vllmConfig" in children else {}
    commands = [children[key] for key in _COMMAND_KEYS if key in children]
    # A command line may stand under any key, if it names its program.
    others = (
        [each]
        for each in children.values()
        if each.is_list_or_text and re.search(MARKS, f"{each.text} {[item.text for item in each.items]}")
    )
    variables = _variables(config, section, env_files)
    for words in (_words(config, each) for each in (commands, *others)):
        program, start = _launch(words)
        if program or commands:
            break
    else:
        words, program, start = [], None, 0
    if not (program or _OTHER_PROGRAM.match(" ".join(each.value for each in words[:2]))):
        program = next((name for name, word in _IMAGES.items() if image and word in image.value), None)
    flags = {key: config.given(children[key]) for key in _KEYS if key in children and children[key].text}
    flags |= {flag: variables[name] for name, flag in _TGI_VARIABLES.items() if program == "TGI" and name in variables}
    arguments = [part for word in words[start:] for part in _as_words(word, variables)]
    flags |= _flags(arguments, program == "vLLM" and flags.keys().isdisjoint(_FLAGS["model"]))
    settings = {name: flags[flag] for name, known in _FLAGS.items() for flag in reversed(known) if flag in flags}
    if "model" not in settings:
        return None
    settings |= {
        flag: flags[flag] for flag, default in _UNMODELLED.items() if flag in flags and flags[flag].value != default
    }
    settings |= {flag: each for flag, each in flags.items() if _NAMES_TOKENS.search(f"{flag} {each.value}")}
    if "variables" in settings:
        settings["variables"] = _as_object(settings["variables"])
    for flag, (value, line) in flags.items():
        if (name := flag.removeprefix("--default-chat-template-kwargs.")) != flag:
            known = settings.get("variables", Given({}, line))
            settings["variables"] = Given({**known.value, name: _as_value(value)}, line)
    return settings | {"program": Given(program, None)} | ({"image": image} if image else {})


def _words(config: ConfigFile, commands: Sequence[Section]) -> list[Given]:
    """A list's item is one word, unless it is a script or a flag with its value."""
    words = []
    for command in commands:
        for item in [command] if command.text is not None else command.items:
            text, line = config.given(item)
            is_script = (
                item is command or re.match(r"--[\w-]+ ", text) or re.search("|".join(_LAUNCHERS.values()), text)
            )
            for word in _split(text, line) if is_script else [text]:
                line = config.line_with(word, line)
                words.append(Given(word, line))
    return words


def _split(script: str, line: int | None) -> list[str]:
    joined = _QUOTED_OR_COMMENT.sub(r"\1", re.sub(r"(?m)^\s*#.*\n|\\\n", " ", script.strip()))
    # A line that starts with a flag goes on with the one before it, as it does where no shell reads the text.
    lexer = shlex.shlex(re.sub(r"\n(?!\s*(-|$))", "\n;\n", joined), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        if re.search("|".join(_LAUNCHERS.values()) + "|^--", script):
            raise BrokenFile("This command line has a quote that is not closed.", "Close it.", line=line) from None
        return []
    is_script = re.compile("|".join(_LAUNCHERS.values())).search
    return [part for word in words for part in (_split(word, line) if " " in word and is_script(word) else [word])]


def _launch(words: Sequence[Given]) -> tuple[str | None, int]:
    """The program that the words start, and where its arguments begin."""
    for at in range(len(words)):
        for name, launcher in _LAUNCHERS.items():
            for length in (1, 2):
                if re.fullmatch(rf"(\S*/)?({launcher})", " ".join(each.value for each in words[at : at + length])):
                    return name, at + length
    return None, 0


def _flags(words: Sequence[Given], takes_a_positional: bool) -> dict[str, Given]:
    """The last value of each flag. vLLM also takes its model as a word of its own."""
    flags: dict[str, Given] = {}
    positional: list[Given] = []
    flag = None
    for at, (word, line) in enumerate(words):
        if word in (";", "&&", "||", "|", "&") and (flags or positional):
            break
        if word.startswith("--"):
            name, has_value, value = word.partition("=")
            name = re.sub(r"^[^.]*", lambda flag: flag[0].replace("_", "-"), name)
            flags[name], flag = Given(value, line), None if has_value else name
            continue
        if at == 0 or (at == 1 and words[0].value == "serve") or ("/" in word and not _TAKES_A_PATH.search(flag or "")):
            positional += [words[at]] * (
                word != "serve" and not word.startswith(("-", "{", "http:", "https:", "grpc:", "tcp:"))
            )
        if flag and not flags[flag].value:
            flags[flag] = Given(word, line)
    return {"--model": positional[0], **flags} if positional and takes_a_positional else flags


def _variables(config: ConfigFile, section: Section, env_files: EnvFiles) -> dict[str, Given]:
    """A container's environment: its files and ConfigMaps, then a mapping, or a list of either form of pair."""
    found: dict[str, Given] = {}
    for file in filter(None, (section.children.get("env_file"), *section.items_at("env_file"))):
        found |= env_files(path) if (path := file.text or file.text_at("path")) else {}
    maps = [each.text_at("configMapRef", "name") for each in section.items_at("envFrom")]
    holders = [root.children["data"] for root in config.roots if root.name in maps and "data" in root.children]
    holders += [section.children[key] for key in ("env", "envs", "environment") if key in section.children]
    for holder in holders:
        for name, each in [] if holder.items else holder.children.items():
            found |= {name: config.given(each)} if each.text is not None else {}
        for item in holder.items:
            if item.text is not None:
                name, _, value = item.text.partition("=")
                found[name] = config.given(item)._replace(value=value)
            elif item.children.keys() >= {"name", "value"} and item.children["value"].text is not None:
                found[str(item.children["name"].text)] = config.given(item.children["value"])
    beside = env_files(".env")
    return {**beside, **{name: each._replace(value=_expanded(each.value, beside)) for name, each in found.items()}}


def _as_words(word: Given, variables: Mapping[str, Given]) -> list[Given]:
    """A variable may hold several flags."""
    value = _expanded(word.value, variables)
    holds_flags = value != word.value and value.startswith("--") and _VARIABLE.fullmatch(word.value)
    return [Given(each, word.line) for each in (_split(value, word.line) if holds_flags else [value])]


def _expanded(word: str, variables: Mapping[str, Given]) -> str:
    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[3] or match[4])
        return str(known.value) if known else match[0] if match[2] is None else match[2]

    return _VARIABLE.sub(value, word)


def _image(config: ConfigFile, section: Section | None) -> Given | None:
    """That of the nearest section which has one. Helm's values give its name and its tag apart, and KServe its tag."""
    while section:
        if "runtimeVersion" in section.children:
            return config.given(section.children["runtimeVersion"])
        for holder in filter(None, (section.children.get("image"), section)):
            if holder.text and holder is not section:
                return config.given(holder)
            if holder.children.keys() >= {"repository", "tag"}:
                tag = config.given(holder.children["tag"])
                return tag._replace(value=f"{holder.children['repository'].text}:{tag.value}")
        section = section.parent
    return None


def _as_value(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _as_object(given: Given) -> Given:
    value = _as_value(given.value)
    if not isinstance(value, dict):
        fix = """Write it as '{"enable_thinking": false}', with its quotes."""
        raise BrokenFile("The template's default arguments are no JSON object.", fix, line=given.line)
    return given._replace(value=value)
