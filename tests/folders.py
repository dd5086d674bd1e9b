"""Small folders as transformers reads them: one for each class and setting that tokcompat imitates."""

from tests import tiny
from tests.comparing import GONE, edited, in_folder, vocab_and_merges, vocab_txt
from tests.formats.writers import tekken_v3

BPE, LLAMA, BERT, T5, _ = (build() for build in tiny.FAMILIES.values())
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
EXTENDED = tiny.appended(BPE, "<x>")
LISTED = {
    "320": {"content": "<x>", "lstrip": True, "normalized": False, "special": False},
    "999": {"content": "<y>", "special": True},
}
WHISPER = tiny.appended(
    tiny.appended(
        tiny.appended(tiny.appended(tiny.appended(BPE, "<|startoftranscript|>"), "<|en|>"), "<|zh|>"), "<|translate|>"
    ),
    "<|notimestamps|>",
)
LIKE_LLAMA = {"byte_fallback": True, "normalization_rule_name": "identity"}


def named(document, name, **config):
    return in_folder(document, tokenizer_class=f"{name}Tokenizer", **config)


FOLDERS = {
    "generic": in_folder(
        LLAMA, tokenizer_class="PreTrainedTokenizerFast", add_eos_token=True, eos_token="</s>", pad_token="<x>"
    ),
    "generic, prefix space": in_folder(BPE, tokenizer_class="PreTrainedTokenizerFast", add_prefix_space=True),
    "generic, listed tokens": in_folder(
        EXTENDED, tokenizer_class="PreTrainedTokenizerFast", added_tokens_decoder=LISTED
    ),
    "by model type": {"tokenizer.json": BPE, "config.json": {"model_type": "gpt2"}},
    "model type overrides": {**named(BPE, "GPT2"), "config.json": {"model_type": "qwen2"}},
    "BERT": named(
        edited(BERT, ("normalizer", "lowercase", False)), "Bert", strip_accents=False, clean_up_tokenization_spaces=True
    ),
    "BERT, other CLS": named(BERT, "Bert", do_lower_case=False, cls_token="[MASK]", tokenize_chinese_chars=False),
    "BERT, vocab.txt": {
        "vocab.txt": vocab_txt(BERT),
        CONFIG: {"tokenizer_class": "DistilBertTokenizer", "clean_up_tokenization_spaces": True},
        "added_tokens.json": {"<x>": 700},
    },
    "GPT-2, prefix space": named(BPE, "GPT2", add_prefix_space=True, add_bos_token=True, unk_token=None),
    "GPT-2, a token only in the file": named(EXTENDED, "GPT2", added_tokens_decoder={}),
    "GPT-2, the map wins": {
        **named(BPE, "GPT2", eos_token="<|end|>"),
        MAP: {"eos_token": "<|start|>", "additional_special_tokens": ["<y>", "<x>"]},
    },
    "GPT-2, the map is not read": {**named(BPE, "GPT2", added_tokens_decoder=LISTED), MAP: {"eos_token": "<|start|>"}},
    "GPT-2, vocab.json": {**vocab_and_merges(BPE), CONFIG: {"tokenizer_class": "GPT2Tokenizer"}},
    "GPT-2, split special": named(BPE, "GPT2", split_special_tokens=True),
    "custom roles": named(BPE, "GPT2", image_token="<x>", extra_special_tokens={"audio_token": "<y>"}),
    "NeoX": named(BPE, "GPTNeoX", add_eos_token=True, pad_token=None),
    "RoBERTa": named(tiny.appended(BPE, "<mask>", lstrip=True), "Roberta"),
    "Whisper": named(WHISPER, "Whisper", language="chinese", task="translate"),
    "Llama": named(LLAMA, "Llama", add_eos_token=True),
    "Llama, legacy": named(LLAMA, "Llama", legacy=True, add_bos_token=False),
    "Llama, no prefix": named(LLAMA, "Llama", add_prefix_space=False),
    "Llama over bytes": named(BPE, "Llama", bos_token="<|start|>", eos_token="<|end|>", unk_token=None),
    "Llama, .model": {
        "tokenizer.model": tiny.sentencepiece("bpe", **LIKE_LLAMA),
        CONFIG: {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True},
    },
    "Gemma": named(LLAMA, "Gemma", mask_token="<x>", bos_token="<s>", eos_token="</s>"),
    "T5": named(edited(T5, ("normalizer", GONE)), "T5", extra_ids=2),
    "T5, .model": {
        "spiece.model": tiny.sentencepiece(pad_id=0, eos_id=1, unk_id=2, bos_id=-1),
        CONFIG: {"tokenizer_class": "T5Tokenizer", "extra_ids": 3},
    },
    "XLM-R, .model": {
        "sentencepiece.bpe.model": tiny.sentencepiece(),
        CONFIG: {"tokenizer_class": "XLMRobertaTokenizer"},
    },
    "ByT5": {CONFIG: {"tokenizer_class": "ByT5Tokenizer"}},
}
JSON, MODEL, GENERATION = "tokenizer.json", "config.json", "generation_config.json"
GPT2 = {**named(BPE, "GPT2", model_max_length=512), MODEL: {"model_type": "gpt2", "vocab_size": 512}}
TEKKEN = tekken_v3(BPE)
MISTRAL = {"tokenizer.json": BPE, "tekken.json": TEKKEN, "config.json": {"model_type": "mistral"}}
ONE, OTHER = (TEKKEN["vocab"][rank]["token_bytes"] for rank in (260, 261))
MISTRAL_SWAPPED = MISTRAL | {
    "tekken.json": edited(TEKKEN, ("vocab", 260, "token_bytes", OTHER), ("vocab", 261, "token_bytes", ONE))
}


def edit(folder, *changes):
    return folder, edited(folder, *changes)
