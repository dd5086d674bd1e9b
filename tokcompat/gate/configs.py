"""The tokenizer that a config makes: which model it names, and what it changes in that model's tokenizer."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import product
from typing import NamedTuple

from tokcompat.core import limits
from tokcompat.core.errors import BrokenFile, NoTokenizer
from tokcompat.core.json_types import Json
from tokcompat.core.names import is_vendored
from tokcompat.core.source import Given, Setup
from tokcompat.gate import serving_configs, training_configs
from tokcompat.gate.deploy_files import ConfigFile, Section, by_keys, read_config, sections, selected
from tokcompat.manifest.contents import Manifest
from tokcompat.manifest.paths import REVISION, HubFrom, HubModel, flaw, is_within, normal, parse_model
from tokcompat.sources.git import decode
from tokcompat.sources.members import followed
from tokcompat.sources.snapshot import Disk, Snapshot, join, parent
from tokcompat.sources.tracked import head_at

# A model on the Hub, or a path in the repository.
Place = HubModel | str
_UNSET = Given(None, None)
_CONFIG_ENDINGS = (".yaml", ".yml", ".json", ".toml")
_CONFIGS = tuple(f"*{ending}" for ending in _CONFIG_ENDINGS)
_SCRIPTS = ("*.sh", "*.py", "*.slurm", "*.sbatch", "*.service", "*.tf", "*akefile", "*ockerfile*", "*ontainerfile*")
_DEPENDENCY_FILES = ("*.lock", "*.in", "*equirements*.txt")
# A vocabulary holds any word.
_NO_VOCABULARY = (":!*token*.json", ":!*vocab*.json")


class Configured(NamedTuple):
    model: Place
    # Set where the tokenizer is not the model's own.
    tokenizer: Place | None
    # The path of a template that overrides the tokenizer's own.
    template: str | None
    # The model that a trainer copies a template and its tokens from.
    chat_tokenizer: Place | None
    setup: Setup
    # By name, all that was read, with its line.
    settings: Mapping[str, Given]

    @property
    def effect(self) -> Json:
        """Equal for two configs that give the same tokenizer of the same files, however they are laid out."""
        return self.model, self.tokenizer, self.template, self.chat_tokenizer, self.setup.effect

    def value(self, name: str) -> Json:
        return self.settings[name].value if name in self.settings else None


# Each check asks several times.
@lru_cache(maxsize=256)
def configured(snapshot: Snapshot, keys: HubFrom) -> Configured:
    """Raises NoTokenizer unless the file names one model that can be had."""
    try:
        config = read_config(snapshot, keys.file)
        if keys.name is not None:
            return _resolved(snapshot, config, None, by_keys(config, keys.name, keys.revision))
        found = _distinct(_set_up(snapshot, config, selected(config, keys.select) if keys.select else config.roots))
        if not found:
            cause = "It names no model for vLLM, SGLang, TGI, KServe, axolotl, TRL or LLaMA-Factory."
            raise BrokenFile(cause, "Check `config` and `select`, or describe the file's layout with `hub_from`.")
        if len(found) > 1:
            choices = ", ".join(f"`{each}`" for each in list(found)[:10])
            raise BrokenFile("It sets up several models.", f"Choose one with `select`: {choices}.")
        (result,) = found.values()
        if isinstance(result, BrokenFile):
            raise result
        return result
    except BrokenFile as error:
        unnamed = NoTokenizer(error.cause, error.fix, keys.file, error.line, error.column)
        raise unnamed.but(revision=snapshot.revision) from None


def unlisted_configs(snapshot: Snapshot, manifest: Manifest) -> dict[HubFrom, Configured | BrokenFile]:
    """Each model that a config with no entry sets up in the working tree, or why it cannot be followed."""
    known = {each.hub_from.file for each in manifest.entries.values() if each.hub_from} | {manifest.path}
    skipped, unlisted = (*manifest.exclude, "**/.*/*"), {}
    for path in _mentioning(snapshot, f"{serving_configs.MARKS}|{training_configs.MARKS}", "--untracked", _CONFIGS):
        if not (path in known or is_vendored(path) or is_within(path, skipped)):
            for select, result in (found := _distinct(set_up_in(snapshot, path))).items():
                is_needed = len(found) > 1 or select.startswith("services")
                unlisted[HubFrom(path, select=select if is_needed else None)] = result
    return unlisted


def set_up_in(snapshot: Snapshot, path: str) -> dict[str, Configured | BrokenFile]:
    """Each server or training run that a file sets up, by the `select` that picks it."""
    # A Helm template, or JSON with comments, is no config as it stands.
    with suppress(BrokenFile):
        if not training_configs.only_names_a_model(config := read_config(snapshot, path)):
            return _set_up(snapshot, config, config.roots)
    return {}


def templates_written_in(snapshot: Snapshot, path: str) -> set[str | None]:
    with suppress(BrokenFile):
        texts = (each.text or "" for root in read_config(snapshot, path).roots for each in sections(root))
        return {text for text in texts if "{%" in text and "messages" in text}
    return set()


def names_server(snapshot: Snapshot, server: str) -> bool:
    """Whether the commit's configs, scripts or dependency files mention the server."""
    searched = (*_CONFIGS, *_SCRIPTS, *_DEPENDENCY_FILES)
    return bool(snapshot.commit and _mentioning(snapshot, server, snapshot.commit, searched))


def _mentioning(snapshot: Snapshot, pattern: str, where: str, files: Sequence[str]) -> list[str]:
    search = ("--no-literal-pathspecs", "grep", "-lzIiE", "-e", pattern, where, "--", *files, *_NO_VOCABULARY)
    return [path.removeprefix(f"{where}:") for path in decode(snapshot.repository.run(*search).stdout).split("\0")[:-1]]


def _lines_of(snapshot: Snapshot, path: str) -> list[str]:
    lines = head_at(snapshot, path, limits.DEPLOY_FILE_BYTES).decode("utf-8-sig", "replace").splitlines()
    return [line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _env_file(snapshot: Snapshot, config: ConfigFile, written: str) -> dict[str, Given]:
    path = normal(join(parent(config.path), written))
    pairs = (line.removeprefix("export ").partition("=") for line in ([] if flaw(path) else _lines_of(snapshot, path)))
    return {name.strip(): Given(value.split(" #")[0].strip().strip("\"'"), None) for name, _, value in pairs}


def _distinct(found: Mapping[str, Configured | BrokenFile]) -> dict[str, Configured | BrokenFile]:
    """Replicas that are set up alike count once. Beside a known server, a program with `--model` is a client."""
    has_a_server = any(isinstance(each, Configured) and each.setup.program for each in found.values())
    kept: dict[str, Configured | BrokenFile] = {}
    for select, each in found.items():
        effects = [other.effect for other in kept.values() if isinstance(other, Configured)]
        if isinstance(each, BrokenFile) or ((each.setup.program or not has_a_server) and each.effect not in effects):
            kept[select] = each
    return kept


def _set_up(snapshot: Snapshot, config: ConfigFile, within: Sequence[Section]) -> dict[str, Configured | BrokenFile]:
    found: dict[str, Configured | BrokenFile] = {}

    def read_file(path: Given) -> Section:
        return next(iter(read_config(snapshot, normal(path.value)).roots), Section(None))

    servers = list(training_configs.trainers_in(config, within, read_file))
    servers = servers or list(serving_configs.servers_in(config, within, cache(partial(_env_file, snapshot, config))))
    for section, settings in servers:
        select = section.shortest_key([each for each, _ in servers])
        try:
            found[select] = _resolved(snapshot, config, section, settings)
        except BrokenFile as error:
            found[select] = error.but(path=config.path)
    return found


def _resolved(
    snapshot: Snapshot, config: ConfigFile, section: Section | None, settings: Mapping[str, Given]
) -> Configured:
    def place(name: str, revision: Given | None) -> Place:
        value, line = settings[name]
        if path := section and _in_repository(snapshot, config, section, value, by_name=False):
            return path
        model = parse_model(re.sub(r"^(hf://[^:@]+):", r"\1@", value))
        if model is None:
            fix = "Write ORG/NAME, or a folder of this repository. A variable must be set in this file or in .env."
            raise BrokenFile(
                f"The {name.replace('_', ' ')} `{value[:80]}` is neither on the Hub nor in this repository.",
                fix,
                line=line,
            )
        if revision and revision.value and not REVISION.fullmatch(revision.value):
            raise BrokenFile(f"`{revision.value[:60]}` is no revision.", "Write a commit id.", line=revision.line)
        return HubModel(model.name, (revision and revision.value) or model.revision)

    model, revision = (
        place("model", settings.get("revision")),
        settings.get("tokenizer_revision") or settings.get("revision"),
    )
    tokenizer = place("tokenizer" if "tokenizer" in settings else "model", revision)
    unmodelled = {name: each for name, each in settings.items() if name.startswith("--")}
    unmodelled |= {"chat template": settings["format"]} if "format" in settings else {}
    path = text = config_map = None
    variables, program, training = (settings.get(name, _UNSET).value for name in ("variables", "program", "training"))
    if section and (template := settings.get("chat_template")):
        if re.search(r"{[{%]", template.value):
            text = template.value
        elif held := _in_config_map(snapshot, config, section, template.value):
            config_map, text = held
        elif not (path := _in_repository(snapshot, config, section, template.value, by_name=True)):
            if training and not template.value.startswith("/"):
                cause = f"There is no chat template at `{template.value[:80]}`."
                raise BrokenFile(cause, "Correct the path, or `git add` the file.", line=template.line)
            # One that the server or its image brings is known by its name alone.
            unmodelled["chat template"] = template
    if section and "--config" in unmodelled:
        # Its flags are not read, so any edit to it counts.
        named = unmodelled["--config"]
        if file := _in_repository(snapshot, config, section, named.value, by_name=True):
            unmodelled["--config"] = named._replace(value=_lines_of(snapshot, file))
    if training:
        unmodelled = {name.removeprefix("--"): each for name, each in unmodelled.items()}
    setup = Setup(config.path, program, text, variables or {}, unmodelled, training, config_map)
    copied = place("chat_tokenizer", None) if "chat_tokenizer" in settings else None
    return Configured(model, None if tokenizer == model else tokenizer, path, copied, setup, settings)


def _in_repository(snapshot: Snapshot, config: ConfigFile, section: Section, written: str, by_name: bool) -> str | None:
    """Through the section's volumes, as it stands, or else `by_name` if one file of the repository has that."""
    folder = parent(config.path)
    mounted = (
        posixpath.join(folder, source + written.removeprefix(target))
        for source, target in sorted(_volumes(section), key=lambda each: -len(each[1]))
        if f"{written}/".startswith(f"{target}/")
    )
    for path in map(normal, (*mounted, written, posixpath.join(folder, written))):
        if (isinstance(snapshot, Disk) or not flaw(path)) and followed(snapshot, path):
            return path
    name = posixpath.basename(written)
    alike = (
        [path for path in snapshot.paths if posixpath.basename(path) == name]
        if by_name and "." in name and "{" not in written
        else []
    )
    if len(alike) > 1:
        cause = f"Several files are named {name}, and no volume says which is {written}."
        raise BrokenFile(cause, "Name it as the entry's `chat_template`, or rename the others.")
    return next(iter(alike), None)


def _volumes(section: Section) -> Iterator[tuple[str, str]]:
    """The folder outside and the one inside, for each of a compose file's bind mounts and `configs`."""
    yield from ((file, target) for target, each in _compose_configs(section) if (file := each.text_at("file")))
    for volume in section.items_at("volumes"):
        parts = volume.text.split(":") if volume.text else [volume.text_at(key) for key in ("source", "target")]
        if len(parts) > 1 and parts[0] and parts[1]:
            yield re.sub(r"^\$\{?PWD}?", ".", parts[0]).rstrip("/"), parts[1].rstrip("/")


def _compose_configs(service: Section) -> Iterator[tuple[str, Section]]:
    """Where each of its `configs` is mounted, and its definition."""
    defined = service.path[0].children.get("configs", Section(None)).children
    for item in service.items_at("configs"):
        if (name := item.text or item.text_at("source") or "") in defined:
            yield item.text_at("target") or f"/{name}", defined[name]


def _in_config_map(snapshot: Snapshot, config: ConfigFile, container: Section, path: str) -> tuple[str, str] | None:
    """The file and the text of the ConfigMap or compose config that holds a path, in this file or one beside it."""
    if content := dict(_compose_configs(container)).get(path, Section(None)).text_at("content"):
        return config.path, content
    name, key = _mounted_at(container, path)
    # Where no volume says which ConfigMap it is, a file of that name comes first.
    if name is None and _in_repository(snapshot, config, container, path, by_name=True):
        return None
    beside = (each for each in snapshot.paths if parent(each) == parent(config.path))
    for file in (config.path, *sorted(beside)):
        if file.endswith(_CONFIG_ENDINGS) and key in str(_lines_of(snapshot, file)):
            with suppress(BrokenFile):
                every = (each for root in read_config(snapshot, file).roots for each in sections(root))
                for each in (each for each in every if name in (None, each.name)):
                    if (text := each.text_at("data", key) if name else each.text_at(key)) is not None:
                        return file, text
    return None


def _mounted_at(container: Section, path: str) -> tuple[str | None, str]:
    """The name of the ConfigMap that a volume mounts over the path, if one does, and the path's key in it."""
    volumes = [volume for each in container.path for volume in each.items_at("volumes")]
    for mount, volume in product(container.items_at("volumeMounts"), volumes):
        place, name = (mount.text_at("mountPath") or "").rstrip("/"), volume.text_at("configMap", "name")
        if name and mount.name == volume.name and f"{path}/".startswith(f"{place}/"):
            file = normal(f"./{mount.text_at('subPath') or ''}{path.removeprefix(place)}")
            items = volume.children["configMap"].items_at("items")
            return name, next((str(each.text_at("key")) for each in items if each.text_at("path") == file), file)
    return None, posixpath.basename(path)
