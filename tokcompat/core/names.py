"""What a file's name alone says about it. Content decides the rest."""

from __future__ import annotations

import posixpath
import re

TEMPLATE_FOLDER = "additional_chat_templates"
TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")

IMAGE_CONFIG, VIDEO_CONFIG = "preprocessor_config.json", "video_preprocessor_config.json"
AUDIO_CONFIG, GENAI_CONFIG = "audio_tokenizer_config.json", "genai_config.json"
ADAPTER_CONFIG = "adapter_config.json"
MODULES, PROMPTS_CONFIG = "modules.json", "config_sentence_transformers.json"
# sentence-transformers takes the first of these that it finds.
SENTENCE_CONFIGS = tuple(
    f"sentence_{model}_config.json"
    for model in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
# A tokenizer in a module's folder takes these from the folder above.
FROM_ABOVE = (MODULES, PROMPTS_CONFIG)
# Not the tokenizer's own, but read by the code that calls it.
CALLERS_CONFIGS = frozenset({IMAGE_CONFIG, VIDEO_CONFIG, AUDIO_CONFIG, MODULES, PROMPTS_CONFIG, *SENTENCE_CONFIGS})
SIDE_FILES = frozenset(
    {
        *CALLERS_CONFIGS,
        "added_tokens.json",
        "chat_template.jinja",
        "chat_template.json",
        "config.json",
        "generation_config.json",
        "normalizer.json",
        "processor_config.json",
        "special_tokens_map.json",
        "tokenizer_config.json",
    }
)
# What one or another of transformers' classes reads its vocabulary from. A test holds this to class_facts.json.
_CLASS_FILES = (
    "bpe.codes byte_maps.json dict.txt emoji.json entity_vocab.json merges.txt normalizer.json prophetnet.tokenizer "
    "sentencepiece.bpe.model sentencepiece.model source.spm spiece.model spm.model spm_char.model target.spm "
    "target_vocab.json vocab-src.json vocab-tgt.json vocab.json vocab.txt word_pronunciation.json word_shape.json"
)
CLASS_FILES = frozenset(_CLASS_FILES.split())

_OTHER_ENDINGS = (
    ".arrow .avi .bz2 .c .cc .cfg .ckpt .cpp .css .csv .cu .flac .gif .go .gz .h .h5 .html .ini .ipynb .java .jpeg "
    ".jpg .js .jsonl .lock .log .md .mlmodel .mp3 .mp4 .msgpack .nemo .npy .npz .onnx .onnx_data .ot .parquet .pb "
    ".pdf .pickle .pkl .png .pt .pth .pyc .rs .rst .sh .svg .tar .tflite .toml .ts .tsv .wav .webp .xml .yaml .yml .zip"
)
# What editors and merge tools leave behind.
_LEFTOVERS = (".bak", ".old", ".orig", ".rej", ".swp", ".tmp", "~")
_NEVER_TOKENIZERS = (*_OTHER_ENDINGS.split(" "), *_LEFTOVERS)
# Where there is no tokenizer.json, transformers searches the folder's listing for this, and opens what matched.
VOCABULARY_PATTERN = re.compile(r"tekken\.json|tokenizer\.model\.*|tiktoken\.model")
_TOKENIZER_WORDS = re.compile(r"tok|vocab|merges|piece|spm|bpe|tekken|encoder\.json|\.model(\.|$)|\.gguf$", re.I)
# A quick test, since every path of a repository may be asked about.
_DEPENDENCY_WORDS = re.compile("lock|project|[Rr]eq|constraints|env|conda|erfile")
_DEPENDENCY_FILE = re.compile(
    r"([Rr]equirements|constraints|\breqs\b).*\.(txt|in|lock|pip)$|(^|/)pyproject\.toml$"
    r"|\b(\w*_)?(environment|env|conda)(s?/[^/]*|[-_.][^/]*)?\.ya?ml$"
)
_MODELFILE = r"(^|[/.])[Mm]odelfile(\.(?!md$|py$)[\w-]+)?$"
_COMMAND = re.compile(
    r"(?P<command>#[^\r\n]*|(?i:parameter|message)[ \t]+(?P<name>\S+)|\S+)[ \t]*"
    r'''("""(?P<long>.*?)"""|"(?P<quoted>.*?)"(?=[ \t]*(\r|\n|\Z))|(?P<bare>[^\r\n]*?)(?=[ \t]*(\r|\n|\Z)))''',
    re.S,
)
_UNREAD = {
    rf"\.gotmpl$|{_MODELFILE}": "Only Ollama runs a Go template. List the Modelfile as an entry or a copy.",
    r"(^|/)(genai_config|mlc-chat-config)\.json$": "Its token IDs are for a runtime that tokcompat cannot run.",
    r"(?i)(tokeni[sz]er|vocab)[^/]*\.(pkl|pickle|joblib|dill|pth?)$": "A pickle cannot be read without running it.",
    r"(?i)tokeni[sz]er[^/]*\.(onnx|xml|nemo|zip|tar|t?gz)$": "It may hold a tokenizer, in a format that is not read.",
}


def may_matter(name: str) -> bool:
    """False for a file in a tokenizer's folder that cannot be part of the tokenizer, whatever it holds."""
    folder, _, base = name.rpartition("/")
    if folder:
        return folder == TEMPLATE_FOLDER and base.endswith(".jinja")
    return is_worth_reading(base) or VOCABULARY_PATTERN.search(base) is not None


def is_worth_reading(name: str) -> bool:
    """False for a file such as tokenizer.model.bak, which no library opens, though its name may mislead one."""
    if name.endswith(".bin"):
        return suggests_tokenizer(name)
    return not name.startswith(".") and not name.lower().endswith(_NEVER_TOKENIZERS)


def suggests_tokenizer(name: str) -> bool:
    """Whether a file is named as vocabularies usually are, so that it is worth a download or a look."""
    return name not in SIDE_FILES and not name.endswith((".py", ".safetensors")) and bool(_TOKENIZER_WORDS.search(name))


def is_module_folder(name: str) -> bool:
    """Whether sentence-transformers may keep its first module here, and with it the tokenizer, as in 0_Transformer."""
    return re.fullmatch(r"0_\w+", name) is not None


def is_template_name(path: str) -> bool:
    return path.lower().endswith(TEMPLATE_SUFFIXES)


def is_modelfile(name: str) -> bool:
    return "odelfile" in name and re.search(_MODELFILE, name) is not None


def modelfile_commands(content: bytes) -> list[tuple[str, str, int]]:
    """Each command in upper case, with its value and its line. A parameter's or a message's name starts the value."""
    text = content.decode("utf-8-sig", "replace")
    found = []
    for match in _COMMAND.finditer(text):
        command, name, *values = match.group("command", "name", "long", "quoted", "bare")
        if not command.startswith("#"):
            value = next(each for each in values if each is not None)
            found.append(
                (
                    command.split()[0].upper(),
                    f"{name} {value}" if name else value,
                    text.count("\n", 0, match.start("command")) + 1,
                )
            )
    return found


def gguf_of_modelfile(content: bytes) -> str | None:
    """The path that FROM gives, unless it names a model in a registry."""
    named = [value for command, value, _ in modelfile_commands(content) if command == "FROM"]
    return next((each.replace("\\", "/") for each in named if each.endswith(".gguf")), None)


def is_the_models(name: str) -> bool:
    """Whether a file stays with the model when that is given another tokenizer."""
    return name in ("config.json", "generation_config.json") or ".safetensors" in name


def is_side_file(name: str) -> bool:
    return name in SIDE_FILES or name.endswith(".jinja")


def is_usual_member(name: str) -> bool:
    """Whether a file in a tokenizer's folder belongs to the tokenizer by its name alone."""
    return name in SIDE_FILES or name in (GENAI_CONFIG, ADAPTER_CONFIG) or suggests_tokenizer(name)


def is_named_like_tokenizer_file(path: str) -> bool:
    name = posixpath.basename(path)
    return may_matter(name) and (is_side_file(name) or is_usual_member(name))


def is_surely_read(name: str) -> bool:
    """Any other file in a tokenizer's folder may be weights, which are not to be downloaded."""
    return is_named_like_tokenizer_file(name) and not name.endswith(".gguf")


def could_be_tokenizer_file(path: str) -> bool:
    """Wider than `is_named_like_tokenizer_file`: a vocabulary can be told by its content, under almost any name."""
    name = path.rpartition("/")[2]
    return (not name.endswith(".py") or "tok" in name.lower()) and may_matter(name)


def is_dependency_file(path: str) -> bool:
    """Whether a file is named as those are in which Python projects list their packages."""
    if not _DEPENDENCY_WORDS.search(path):
        return False
    name = posixpath.basename(path)
    return is_tool_lock(name) or is_dockerfile(name) or _DEPENDENCY_FILE.search(path) is not None


def is_tool_lock(path: str) -> bool:
    return re.search(r"(^|/)((uv|poetry|pdm|pixi|Pipfile)\.lock|pylock(\.[^/]+)?\.toml)$", path) is not None


def is_dockerfile(name: str) -> bool:
    is_named_so = re.search(r"(^|[-_.])(docker|container)file($|[-_.])", name, re.I) is not None
    return is_named_so and is_worth_reading(name) and not name.endswith((".py", ".json", "ignore"))


def could_name_a_release(path: str) -> bool:
    """Whether a file might be included in a requirements file, or install packages in some way of its own."""
    is_text = is_worth_reading(posixpath.basename(path)) and not path.endswith(
        (".py", ".safetensors", ".gguf", ".model")
    )
    return is_text or could_hold_settings(path) or path.endswith((".lock", ".ini", ".cfg", "setup.py"))


def is_runtime_file(runtime: str) -> bool:
    """Whether a manifest's `runtime` is a path."""
    is_path = runtime.lower().endswith((".lock", ".toml", ".txt", ".in", ".yml", ".yaml")) or is_dependency_file(
        runtime
    )
    return is_path and not runtime.startswith("python:")


def is_vendored(path: str) -> bool:
    """Whether a file is in a folder of other people's code."""
    return "/node_modules/" in f"/{path}" or "/site-packages/" in f"/{path}"


def could_hold_settings(path: str) -> bool:
    """Whether a file is of a kind in which trainers and servers are set up."""
    name = posixpath.basename(path)
    is_named_so = name != "tokenizer.json" and name.endswith(
        (".json", ".yaml", ".yml", ".toml", ".sh", ".env", ".tmpl", ".tpl")
    )
    return is_named_so or is_dockerfile(name) or (name.endswith(".txt") and "template" in name)


def why_unread(path: str) -> str | None:
    """For a file that bears on what a model reads, in a format that tokcompat cannot judge."""
    return next((reason for name, reason in _UNREAD.items() if re.search(name, path)), None)


def other_half(name: str) -> str | None:
    """The file without which a BPE vocabulary or its merges mean nothing."""
    for one, other in (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")):
        for ending, partner in ((one, other), (other, one)):
            if name.endswith(ending):
                return name.removesuffix(ending) + partner
    return None
