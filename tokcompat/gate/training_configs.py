"""Reads a config of axolotl, TRL or LLaMA-Factory: its base model, and the trainer's steps in the trainer's order.

`make test-trainers` holds these tables to the trainers' own loaders.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tokcompat.core.errors import BrokenFile
from tokcompat.core.json_types import Json
from tokcompat.core.source import Adapter, Given, Training
from tokcompat.gate.deploy_files import ConfigFile, Section

# What a file that holds one has somewhere.
MARKS = "base_model|model_name_or_path"
_TRAINS = re.compile(r"datasets?(_name|_mixer|_mixture)?|pretraining_dataset|learning_rate|stage|adapter|sequence_len")
_ON_THE_TEXTS_PATH = re.compile(
    r"token|templat|chat|prompt|system|special|think|train_on|mask|only_loss|role|field|format|truncat|excess_length"
    r"|processor_|dataset_kwargs|^type$|^(sequence_len|cutoff_len|max_(seq_|completion_)?length)$"
)
# Credentials, counters, caches and sampling, though their names have those words.
_OFF_THE_PATH = re.compile(r"(hub|auth|hf)_token|per_second|_seen$|^total_|new_tokens|across_devices|tokenized_|_lr$")
_OFF_BY_DEFAULT = ("assistant_only_loss", "mask_history", "train_on_inputs", "train_on_prompt")
_DATASET_LISTS = ("datasets", "test_datasets", "pretraining_dataset")
# Each trainer's key for the most tokens in a row, and its default.
_LIMITS = {"axolotl": ("sequence_len", "512"), "LLaMA-Factory": ("cutoff_len", "2048"), "TRL": ("max_length", "1024")}
_ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")


class _Keys:
    """A config's top level. It remembers which keys were read, and the line of each token."""

    def __init__(self, config: ConfigFile, root: Section, read_file: Callable[[Given], Section]) -> None:
        self.config, self.read_file = config, read_file
        self.stated = {name: each for name, each in root.children.items() if each.text or each.children}
        self.nulls = root.children.keys() - self.stated.keys()
        self.read: set[str] = set()
        self.lines: dict[str, int | None] = {}

    def section(self, *names: str) -> Section | None:
        self.read.update(names)
        return next((self.stated[name] for name in names if name in self.stated), None)

    def given(self, *names: str) -> Given | None:
        return self.config.given(section) if (section := self.section(*names)) else None

    def text(self, name: str) -> str | None:
        return section.text if (section := self.section(name)) else None

    def switches(self, **arguments: str) -> dict[str, bool]:
        """Each argument of the loader whose key is set."""
        stated = {argument: self.text(key) for argument, key in arguments.items()}
        return {argument: text.lower() in ("true", "yes", "on") for argument, text in stated.items() if text}

    def token(self, section: Section, role: str | None = None) -> str:
        text, line = self.config.given(section)
        if not text:
            raise BrokenFile("A token here is empty, or no text.", "Put each token in quotes.", line=line)
        self.lines |= dict.fromkeys(filter(None, (text, role)), line)
        return str(text)

    def tokens(self, section: Section | None) -> list[str]:
        if section and not section.items:
            fix = 'Write a list, such as ["<a>", "<b>"].'
            raise BrokenFile(f"`{section.key}` is no list.", fix, line=self.config.given(section).line)
        return [self.token(each) for each in section.items] if section else []

    def words(self, *names: str) -> list[str]:
        """Of lists, or of texts with commas."""
        found = []
        for section in filter(None, map(self.section, names)):
            for text, line in map(self.config.given, section.items or [section]):
                words = [word.strip() for word in text.split(",")]
                self.lines = dict.fromkeys(words, line) | self.lines
                found += words
        return found


class _Understood(NamedTuple):
    settings: Mapping[str, Given | None]
    steps: Sequence[tuple[str, Json]]
    adapter: Adapter | None = None


def _axolotl(keys: _Keys) -> _Understood:
    special = keys.section("special_tokens")
    roles = {name: each for name, each in (special.children if special else {}).items() if each.text or each.children}
    renamed, indices = keys.section("added_tokens_overrides"), keys.section("peft_trainable_token_indices")
    loading = keys.switches(use_fast="tokenizer_use_fast", legacy="tokenizer_legacy")
    steps: list[tuple[str, Json]] = [
        ("rename", renamed and {id: keys.token(each) for id, each in renamed.children.items()}),
        ("load", {"class": keys.text("tokenizer_type"), **loading}),
        ("pad_by_class", True),
        # In the order of axolotl's schema, whatever the file's is.
        *(("add_role", [role, keys.token(roles[role], role)]) for role in _ROLES if role in roles),
        ("add_unnormalized", keys.tokens(keys.section("tokens"))),
        ("list_special", keys.tokens(roles.get("additional_special_tokens"))),
        ("pad_with_eos", True),
        ("end_turns", keys.tokens(keys.section("eot_tokens"))),
    ]
    settings = {
        "model": keys.given("base_model"),
        "revision": keys.given("revision_of_model"),
        "tokenizer": keys.given("tokenizer_config", "base_model_config"),
        **_axolotls_template(keys),
    }
    modules = keys.words("lora_modules_to_save", "lora_target_modules")
    adapter = Adapter.of(modules, _plain(indices) if indices else None) if keys.text("adapter") else None
    if (
        adapter
        and any(adapter)
        and "tokens" in keys.stated
        and not all(Adapter.of(keys.words("lora_modules_to_save"), None)[:2])
    ):
        steps.append(
            ("stop", 'with "tokens", the "adapter" needs the embedding and the output layer in lora_modules_to_save')
        )
    if unfrozen := keys.words("unfrozen_parameters"):
        adapter = adapter or Adapter.of(unfrozen, None)
    keys.lines["adapter"] = getattr(keys.given("lora_modules_to_save", "adapter", "unfrozen_parameters"), "line", None)
    # With this switch it skips every step, so they can only be compared as values.
    is_mistral = keys.switches(on="tokenizer_use_mistral_common").get("on")
    keys.read -= {"tokenizer_use_mistral_common"} if is_mistral else set()
    return _Understood(settings, [] if is_mistral else steps, adapter)


def _axolotls_template(keys: _Keys) -> dict[str, Given | None]:
    name, own = keys.given("chat_template"), keys.given("chat_template_jinja")
    # A template that every dataset names is the one that is trained on.
    if (shared := _of_datasets(keys).get("chat_template_jinja")) and len(shared.value) == 1:
        name, own = None, shared._replace(value=shared.value[0])
    elif not (name or own) and (shared := _of_datasets(keys).get("chat_template")) and len(shared.value) == 1:
        name = shared._replace(value=shared.value[0])
    if own and (name is None or name.value == "jinja"):
        return {"chat_template": own}
    if name and name.value.startswith("tokenizer_default"):
        return {} if name.value == "tokenizer_default" else {"--chat_template": name}
    types = _of_datasets(keys).get("type")
    # A format such as alpaca has no use for the model's template.
    return {
        "format": name
        or (types if types and not any("chat" in each.partition(" for ")[0] for each in types.value) else None)
    }


def _trl(keys: _Keys) -> _Understood:
    """It trains the rows of the tokens that it copies, also under an adapter."""
    eos, pad, template = keys.section("eos_token"), keys.section("pad_token"), keys.given("chat_template_path")
    is_file = template and template.value.endswith((".jinja", ".j2"))
    steps = [
        ("load", {"class": None}),
        ("set_role", eos and ["eos_token", keys.token(eos, "eos_token")]),
        ("copy_chat_tokens", bool(template and not is_file)),
        ("set_role", pad and ["pad_token", keys.token(pad, "pad_token")]),
        ("pad_with_eos", True),
    ]
    model = {"model": keys.given("model_name_or_path"), "revision": keys.given("model_revision")}
    return _Understood(model | {"chat_template" if is_file else "chat_tokenizer": template}, steps)


def _llama_factory(keys: _Keys) -> _Understood:
    special = keys.words("add_special_tokens")
    if listed := keys.given("new_special_tokens_config"):
        special = list(keys.read_file(listed).children)
        keys.lines |= dict.fromkeys(special, listed.line)
    loading = keys.switches(use_fast="use_fast_tokenizer", split_special_tokens="split_special_tokens")
    steps = [
        ("load", {"class": None, "split_special_tokens": False, "padding_side": "right", **loading}),
        ("add", keys.words("add_tokens")),
        ("add_special", special),
        ("pad_with_eos", True),
    ]
    settings = {"model": keys.given("model_name_or_path"), "revision": keys.given("model_revision")}
    method = keys.text("finetuning_type") or "lora"
    extra = "freeze_extra_modules" if method == "freeze" else "additional_target"
    # An adapter that lists no further modules gets the embedding and the output layer.
    trains_all = method == "full" or (method != "freeze" and extra not in keys.stated)
    keys.lines["adapter"] = getattr(keys.given(extra, "finetuning_type"), "line", None)
    adapter = None if trains_all else Adapter.of(keys.words(extra, "lora_target"), None)
    format = keys.given("stage" if keys.text("stage") == "pt" else "template")
    return _Understood(settings | {"format": format}, steps, adapter)


# Each trainer, with the key for its model and the keys that tell its configs from those of the trainers after it.
_TRAINERS = (
    ("axolotl", _axolotl, "base_model", ("base_model",)),
    ("LLaMA-Factory", _llama_factory, "model_name_or_path", ("stage", "finetuning_type", "template", "add_tokens")),
    ("TRL", _trl, "model_name_or_path", ("model_name_or_path",)),
)


def only_names_a_model(config: ConfigFile) -> bool:
    """As the config of a merge or an evaluation does."""
    keys = [key for root in config.roots for key in root.children]
    return any(re.fullmatch(MARKS, key) for key in keys) and not any(map(_TRAINS.fullmatch, keys))


def trainers_in(
    config: ConfigFile, within: Sequence[Section], read_file: Callable[[Given], Section]
) -> Iterator[tuple[Section, dict[str, Given]]]:
    """Each section that sets up a training run, with its settings. Those that are not modelled start with "--"."""
    for root in within:
        keys = _Keys(config, root, read_file)
        for name, read_keys, model, telling in _TRAINERS:
            if model in keys.stated and keys.stated[model].text and not keys.stated.keys().isdisjoint(telling):
                yield root, {"program": Given(name, None), **_settings(keys, read_keys(keys), *_LIMITS[name])}
                break


def _settings(keys: _Keys, read: _Understood, limit: str, default: str) -> dict[str, Given]:
    settings = {name: given for name, given in read.settings.items() if given}
    others = {
        name: keys.config.given(each)._replace(value=_plain(each))
        for name, each in keys.stated.items()
        if name not in keys.read
        and name != "type"
        and _bears_on_text(name)
        and not (name in _OFF_BY_DEFAULT and str(each.text).lower() == "false")
    }
    others |= {f"datasets[].{name}": given for name, given in _of_datasets(keys).items()}
    settings |= {f"--{name}": given for name, given in others.items()}
    if steps := tuple((name, value) for name, value in read.steps if value):
        length = keys.text(limit) or ("" if limit in keys.nulls else default)
        training = Training(steps, read.adapter, int(length) if length.isdecimal() else None, keys.lines)
        settings["training"] = Given(training, next((line for line in keys.lines.values() if line), None))
    return settings


def _of_datasets(keys: _Keys) -> dict[str, Given]:
    """The values of each key that bears on the text. One more dataset is no change if all have the same."""
    datasets = [each.children for name in _DATASET_LISTS if name in keys.stated for each in keys.stated[name].items]
    first = {name: section for each in reversed(datasets) for name, section in each.items() if _bears_on_text(name)}

    def values(name: str) -> list[str]:
        found = [str(_plain(each[name])) if name in each else "unset" for each in datasets]
        paths = (each["path"].text if "path" in each else "" for each in datasets)
        return found[:1] if len(set(found)) == 1 else sorted(map("{} for {}".format, found, paths))

    return {name: keys.config.given(section)._replace(value=values(name)) for name, section in first.items()}


def _bears_on_text(key: str) -> bool:
    return bool(_ON_THE_TEXTS_PATH.search(key)) and not _OFF_THE_PATH.search(key)


def _plain(section: Section) -> Json:
    if section.items:
        return [_plain(each) for each in section.items]
    return {name: _plain(each) for name, each in sorted(section.children.items())} or section.text
