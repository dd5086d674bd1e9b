"""The configs around a tokenizer: what reaches text or IDs is a finding, and only a closed list passes."""

import pytest

from tests import tiny
from tests.comparing import GONE, UNDER_BUILTIN, compared, edited, only, rules
from tests.folders import BERT, BPE, CONFIG, FOLDERS, GENERATION, GPT2, JSON, MODEL, edit, named
from tokcompat.core.errors import BrokenFile
from tokcompat.core.verdict import Verdict

PROCESSOR, IMAGES, VIDEO = "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"
SENTENCE, PROMPTS, MODULES = "sentence_bert_config.json", "config_sentence_transformers.json", "modules.json"
CAT, DOG = (BPE["model"]["vocab"][text] for text in ("Ġcat", "Ġdog"))

GENERATING = {**GPT2, GENERATION: {"suppress_tokens": [CAT, 7], "temperature": 0.7}}
PADDED = edited(GPT2, (MODEL, "pad_token_id", 7), (GENERATION, {"pad_token_id": 7, "eos_token_id": 8}))
LEGACY = edited(GPT2, (MODEL, "bad_words_ids", [[7]]))
CLIP = {"image_processor_type": "CLIPImageProcessor", "crop_size": 336, "image_mean": [0.5]}
LLAVA = {
    **GPT2,
    IMAGES: CLIP,
    PROCESSOR: {"processor_class": "LlavaProcessor", "patch_size": 14, "num_additional_image_tokens": 1},
}
SAVED_CLIP = {**CLIP, "crop_size": {"height": 336, "width": 336}, "size": {"shortest_edge": 224}, "do_resize": True}
QWEN = {**GPT2, IMAGES: {"image_processor_type": "Qwen2VLImageProcessor", "min_pixels": 9, "max_pixels": 99}}
SAVED_VIDEO = {"video_processor_type": "Qwen2VLVideoProcessor", "size": {"shortest_edge": 9, "longest_edge": 99}}
WHISPER = {**GPT2, IMAGES: {"feature_extractor_type": "WhisperFeatureExtractor", "processor_class": "WhisperProcessor"}}
PLAIN = {**named(BERT, "Bert", model_max_length=512), MODEL: {"max_position_embeddings": 512}}
MODULE = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}
POOLING = {"idx": 1, "name": "1", "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
EMBEDDER = {
    **PLAIN,
    MODULES: [MODULE],
    SENTENCE: {"max_seq_length": 256, "do_lower_case": False},
    PROMPTS: {"prompts": {"query": "query: "}, "__version__": {"sentence_transformers": "2.0.0"}},
}
NESTED = {f"0_Transformer/{name}": EMBEDDER[name] for name in (*PLAIN, SENTENCE)} | {
    MODULES: [{**MODULE, "path": "0_Transformer"}],
    PROMPTS: EMBEDDER[PROMPTS],
}
TEMPLATED = {**GPT2, "chat_template.jinja": "{{ messages[0].content }}"}
SECOND_DEFAULT = "additional_chat_templates/default.jinja"
MPNET = named(BERT, "MPNet")

# The two folders, and the rule that blocks the change, or None for a harmless one.
CASES = {
    "stop strings": (*edit(GENERATING, (GENERATION, "stop_strings", ["\n\n"])), "stop-ids-changed"),
    "suppressed IDs lost": (*edit(GENERATING, (GENERATION, "suppress_tokens", [])), "role-changed"),
    "suppressed IDs reordered": (*edit(GENERATING, (GENERATION, "suppress_tokens", [7, CAT])), None),
    "PAD left to config.json": (*edit(PADDED, (GENERATION, "pad_token_id", GONE)), "role-changed"),
    "PAD left to EOS": (
        *edit(edited(PADDED, (GENERATION, "eos_token_id", 7)), (GENERATION, "pad_token_id", GONE)),
        None,
    ),
    "forced IDs": (*edit(GENERATING, (GENERATION, "forced_decoder_ids", [[1, 7]])), "framing-changed"),
    "an unknown generation key": (*edit(GENERATING, (GENERATION, "chat_format", "raw")), "unproven-change"),
    "sampling": (*edit(GENERATING, (GENERATION, "temperature", 1), (GENERATION, "top_k", 5)), None),
    "generation defaults": (*edit(GENERATING, (GENERATION, "token_healing", False), (GENERATION, "x", None)), None),
    "banned words in config.json": (*edit(LEGACY, (MODEL, "bad_words_ids", [[8]])), "role-changed"),
    "moved to their own file": (*edit(LEGACY, (MODEL, GPT2[MODEL]), (GENERATION, {"bad_words_ids": [[7]]})), None),
    "hidden by their own file": (*edit(LEGACY, (GENERATION, {"top_k": 5})), "role-changed"),
    "a task's prefix": (*edit(GPT2, (MODEL, "task_specific_params", {"sum": {"prefix": "tl;dr"}})), "framing-changed"),
    "layer sizes": (*edit(GPT2, (MODEL, "n_layer", 3), (MODEL, "language", "english")), None),
    "the image token count": (*edit(LLAVA, (PROCESSOR, "num_additional_image_tokens", GONE)), "framing-changed"),
    "the image size": (*edit(LLAVA, (IMAGES, "crop_size", 224)), "framing-changed"),
    "the placeholder": (*edit(LLAVA, (PROCESSOR, "image_token", "<|start|>")), "role-changed"),
    "the processor's class": (*edit(LLAVA, (PROCESSOR, "processor_class", "LlavaNextProcessor")), "class-changed"),
    "an unknown processor key": (*edit(LLAVA, (IMAGES, "tiles", 4)), "unproven-change"),
    "image colours": (*edit(LLAVA, (IMAGES, "image_mean", [0.4])), None),
    "a processor saved again": (
        *edit(LLAVA, (IMAGES, GONE), (PROCESSOR, "image_processor", SAVED_CLIP), (PROCESSOR, "image_token", "<image>")),
        None,
    ),
    "a video config written out": (*edit(QWEN, (VIDEO, SAVED_VIDEO)), None),
    "a video config of its own": (*edit(QWEN, (VIDEO, {**SAVED_VIDEO, "merge_size": 4})), "framing-changed"),
    "sound that has no placeholders": (*edit(WHISPER, (IMAGES, "hop_length", 80)), None),
    "the processor deleted": (*edit(WHISPER, (IMAGES, GONE)), "class-changed"),
    "the tokenizer saved alone": (*edit(WHISPER, (IMAGES, GONE), (MODEL, GONE)), None),
    "the sentence length": (*edit(EMBEDDER, (SENTENCE, "max_seq_length", 64)), "length-changed"),
    "the sentence config deleted": (*edit(EMBEDDER, (SENTENCE, GONE)), "length-changed"),
    "lower-casing": (*edit(EMBEDDER, (SENTENCE, "do_lower_case", True)), "normalizer-changed"),
    "the query prefix lost": (*edit(EMBEDDER, (PROMPTS, "prompts", "query", "")), "framing-changed"),
    "a default prompt": (*edit(EMBEDDER, (PROMPTS, "default_prompt_name", "query")), "framing-changed"),
    "tokenizer arguments": (*edit(EMBEDDER, (SENTENCE, "tokenizer_args", {"legacy": True})), "unproven-change"),
    "another module": (*edit(EMBEDDER, (MODULES, 0, "path", "other")), "class-changed"),
    "sentence configs saved again": (
        *edit(
            EMBEDDER,
            (MODULES, [{**MODULE, "type": "sentence_transformers.base.modules.transformer.Transformer"}, POOLING]),
            (PROMPTS, "prompts", "document", ""),
            (PROMPTS, "__version__", {"sentence_transformers": "6.3.0"}),
            (PROMPTS, "similarity_fn_name", "cosine"),
            (SENTENCE, "do_lower_case", GONE),
        ),
        None,
    ),
    "sentence defaults arrive": (PLAIN, {**PLAIN, MODULES: [MODULE], SENTENCE: {"max_seq_length": 512}}, None),
    "a length in a module's folder": (*edit(NESTED, (f"0_Transformer/{SENTENCE}", GONE)), "length-changed"),
    "a prefix above a module's folder": (*edit(NESTED, (PROMPTS, "prompts", {})), "framing-changed"),
    "a copy of a module's folder": ({**PLAIN, SENTENCE: EMBEDDER[SENTENCE]}, NESTED, None),
    "a second default template": (
        *edit(TEMPLATED, (SECOND_DEFAULT, "USER" + TEMPLATED["chat_template.jinja"])),
        "chat-template-changed",
    ),
    "the same template twice": (*edit(TEMPLATED, (SECOND_DEFAULT, TEMPLATED["chat_template.jinja"])), None),
    "from_slow": (*edit(GPT2, (CONFIG, "from_slow", True)), "unproven-change"),
    "from_slow written out": (*edit(GPT2, (CONFIG, "from_slow", False)), None),
    "a name that picks the class": (*edit(GPT2, (MODEL, "model_name", "qwen2")), "unproven-change"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_edit_gets_its_rule(name):
    old, new, rule = CASES[name]
    blocking = [each.rule for each in compared(old, new).findings if each.verdict > Verdict.COMPATIBLE]
    assert blocking == ([rule] if rule else [])


def test_a_finding_names_the_key_and_its_line():
    finding = only(compared(*edit(EMBEDDER, (SENTENCE, "max_seq_length", 64))))
    assert finding.samples == ("max_seq_length  256 → 64",)
    assert (finding.location.path.rpartition("/")[2], finding.location.line) == (SENTENCE, 2)


def test_without_modules_json_the_sentence_configs_are_not_read():
    assert rules(compared(*edit(EMBEDDER, (MODULES, GONE)))) == ["framing-changed", "length-changed"]


def test_configs_that_a_lone_tokenizer_lacks_are_named_as_not_compared():
    comparison = compared(*edit(WHISPER, (IMAGES, GONE), (MODEL, GONE)))
    assert any(IMAGES in line for line in comparison.not_compared)


def test_ids_may_follow_their_tokens():
    moved = (JSON, tiny.swapped(BPE, "Ġcat", "Ġdog")), (GENERATION, "suppress_tokens", [DOG, 7])
    assert rules(compared(*edit(GENERATING, *moved))) == ["token-moved"]


def test_a_broken_config_is_an_error():
    with pytest.raises(BrokenFile, match="JSON"):
        compared(*edit(EMBEDDER, (MODULES, "[{")))


def test_the_version_stamp_can_switch_off_the_fix_to_mistrals_pattern():
    large = tiny.wordlevel([f"w{index}" for index in range(100_001)])
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "fix_mistral_regex": True}
    old = {JSON: large, CONFIG: config, MODEL: {"model_type": "mistral", "transformers_version": "4.50.0"}}
    assert rules(compared(*edit(old, (MODEL, "transformers_version", "4.51.0")))) == []
    assert only(compared(*edit(old, (MODEL, "transformers_version", "5.0.0")))).verdict == Verdict.INCOMPATIBLE


@pytest.mark.parametrize(
    ("key", "value", "verdict"),
    [
        ("do_lower_case", False, Verdict.INCOMPATIBLE),
        ("do_lower_case", None, Verdict.INCOMPATIBLE),
        ("add_eos_token", True, Verdict.CONDITIONALLY_COMPATIBLE),
    ],
)
def test_a_setting_of_a_class_that_is_not_modelled_is_unproven_at_its_worst(key, value, verdict):
    pair = edit(MPNET, (CONFIG, key, value))
    finding = only(compared(*pair, **UNDER_BUILTIN))
    assert (finding.rule, finding.unproven, finding.verdict) == ("unproven-change", True, verdict)
    relaxed = compared(*pair, rules={"unproven-change": Verdict.COMPATIBLE}, **UNDER_BUILTIN)
    assert relaxed.verdict == Verdict.COMPATIBLE


def test_policy_changes_no_fingerprint():
    pair = edit(FOLDERS["Llama"], (CONFIG, "add_prefix_space", False))
    host = only(compared(*pair, **UNDER_BUILTIN))
    overrides = {host.rule: Verdict.COMPATIBLE, "decoder-changed": Verdict.INCOMPATIBLE}
    found = {each.rule: each for each in compared(*pair, rules=overrides).findings}
    assert found[host.rule].fingerprint == host.fingerprint
    assert found["decoder-changed"].verdict == Verdict.INCOMPATIBLE
