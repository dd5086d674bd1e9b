"""What a file's name alone says about it. Content decides the rest."""

from __future__ import annotations

import re

TEMPLATE_FOLDER = "additional_chat_templates"

SIDE_FILES = frozenset(
    {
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

_OTHER_ENDINGS = (
    ".arrow .avi .bz2 .c .cc .cfg .ckpt .cpp .css .csv .cu .flac .gif .go .gz .h .h5 .html .ini .ipynb .java .jpeg "
    ".jpg .js .jsonl .lock .log .md .mlmodel .mp3 .mp4 .msgpack .nemo .npy .npz .onnx .onnx_data .ot .parquet .pb "
    ".pdf .pickle .pkl .png .pt .pth .pyc .rs .rst .sh .svg .tar .tflite .toml .ts .tsv .wav .webp .xml .yaml .yml .zip"
)
# What editors and merge tools leave behind. No library looks for these.
_LEFTOVERS = (".bak", ".old", ".orig", ".rej", ".swp", ".tmp", "~")
_NEVER_TOKENIZERS = (*_OTHER_ENDINGS.split(" "), *_LEFTOVERS)
_TOKENIZER_WORDS = re.compile(r"tok|vocab|merges|piece|spm|bpe|tekken|encoder\.json|\.model(\.|$)|\.gguf$", re.I)


def may_matter(name: str) -> bool:
    """False for a file in a tokenizer's folder that cannot be part of the tokenizer, whatever it holds."""
    folder, _, base = name.rpartition("/")
    if folder:
        return folder == TEMPLATE_FOLDER and base.endswith(".jinja")
    if base.endswith(".bin"):
        return suggests_tokenizer(base)
    return not base.startswith(".") and not base.lower().endswith(_NEVER_TOKENIZERS)


def suggests_tokenizer(name: str) -> bool:
    """Whether a file is named as vocabularies usually are, so that it is worth a download or a look."""
    return name not in SIDE_FILES and not name.endswith((".py", ".safetensors")) and bool(_TOKENIZER_WORDS.search(name))


def other_half(name: str) -> str | None:
    """The file without which a BPE vocabulary or its merges mean nothing."""
    for one, other in (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")):
        for ending, partner in ((one, other), (other, one)):
            if name.endswith(ending):
                return name.removesuffix(ending) + partner
    return None
