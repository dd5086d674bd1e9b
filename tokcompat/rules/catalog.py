"""Every rule: its id, its default verdict, and the words that `explain` and the rule reference show."""

from __future__ import annotations

from typing import NamedTuple

from tokcompat.core.verdict import Verdict


class Rule(NamedTuple):
    id: str
    verdict: Verdict
    # What changed, why it matters, and what to do.
    summary: str
    why: str
    action: str
    # A flaw that fails for certain. No version declares it: it is fixed or waived.
    defect: bool = False


_BREAK, _CONDITIONAL, _NOTICE = Verdict.INCOMPATIBLE, Verdict.CONDITIONALLY_COMPATIBLE, Verdict.COMPATIBLE

_RULES = (
    Rule(
        "token-moved",
        _BREAK,
        "A token, ordinary or added, has another ID.",
        "An ID selects a row of the embedding matrix. The weights read a moved token as whatever had its ID before.",
        "Restore the IDs, or move the embedding rows (tokcompat remap) and declare it (tokcompat bump).",
    ),
    Rule(
        "token-removed",
        _BREAK,
        "A token is gone.",
        "Text that used it is cut into other tokens, and the model can still emit an ID that no longer decodes.",
        "Restore the tokens, or fine-tune on the new vocabulary and declare it (tokcompat bump).",
    ),
    Rule(
        "token-replaced",
        _BREAK,
        "An ID now stands for other text.",
        "The row was trained for the old token, so the model misreads the new one and emits it by mistake.",
        "Restore the tokens and append new ones at new IDs, or retrain these rows and declare it (tokcompat bump).",
    ),
    Rule(
        "vocabulary-replaced",
        _BREAK,
        "The vocabulary is a different one, as after retraining the tokenizer.",
        "Most IDs change meaning, so weights trained with the old vocabulary produce noise.",
        "Use it with new weights, or carry rows over (tokcompat remap) and train; then declare it (tokcompat bump).",
    ),
    Rule(
        "tokenizer-deleted",
        _BREAK,
        "The tokenizer's files are gone.",
        "Weights cannot be used without the tokenizer that they were trained with.",
        "Restore the files. To retire the tokenizer, drop its manifest entry too and waive that finding.",
    ),
    Rule(
        "entry-dropped",
        _BREAK,
        "A tokenizer's entry, or the whole manifest, is gone.",
        "Without its entry a tokenizer is no longer guarded, so dropping one must be a visible decision.",
        "Restore the entry, or retire the tokenizer with a waiver for this finding.",
    ),
    Rule(
        "merges-changed",
        _BREAK,
        "Merges were removed, added or reordered, so text is cut differently.",
        "The IDs keep their meaning, but the model gets sequences of them that it never saw in training.",
        "Restore the merges, or fine-tune with the new ones and declare it (tokcompat bump).",
    ),
    Rule(
        "scores-changed",
        _BREAK,
        "Piece scores changed, so text is cut differently.",
        "Scores choose between the ways to cut a word, so the model gets sequences that it never saw in training.",
        "Restore the scores, or fine-tune with the new ones and declare it (tokcompat bump).",
    ),
    Rule(
        "model-changed",
        _BREAK,
        "The algorithm, a piece's type or a model option (unknown token, byte fallback, ignore_merges, dropout, word "
        "length) cuts text differently.",
        "The same vocabulary yields other IDs, often only for rare or unknown text, where nobody looks.",
        "Restore the setting, or fine-tune with the new one and declare it (tokcompat bump).",
    ),
    Rule(
        "normalizer-changed",
        _BREAK,
        "The normalizer treats text differently, in the file or through its config.",
        "Text is rewritten before it is cut, so the same input reaches the model as other IDs.",
        "Restore the normalizer, or fine-tune with the new one and declare it (tokcompat bump).",
    ),
    Rule(
        "pre-tokenizer-changed",
        _BREAK,
        "The pre-tokenizer or split pattern treats text differently, in the file or through its config.",
        "Tokens never cross the boundaries that it draws, so other boundaries mean other IDs.",
        "Restore the pre-tokenizer, or fine-tune with the new one and declare it (tokcompat bump).",
    ),
    Rule(
        "word-matching-changed",
        _BREAK,
        "An ordinary word of the vocabulary became an added token, or stopped being one.",
        "An added token is cut out before anything else, even from the middle of a longer word.",
        "Restore the list of added tokens, or fine-tune with the new one and declare it (tokcompat bump).",
    ),
    Rule(
        "conversion-differs",
        _BREAK,
        "A conversion to another format cuts text differently.",
        "Converters fill in defaults and drop what the new format cannot say, and nothing reports it.",
        "Fix the conversion until the input shown gives the same IDs, or declare it (tokcompat bump).",
    ),
    Rule(
        "token-added",
        _CONDITIONAL,
        "There are new tokens at new IDs, with the merges that build them.",
        "Existing IDs are safe, but the new ones have no trained row, and text that holds them is now cut differently.",
        "Give each new ID an embedding row and train it, then declare it (tokcompat bump).",
    ),
    Rule(
        "slot-renamed",
        _CONDITIONAL,
        "A reserved or control slot, such as [unused7], was renamed in place.",
        "No ordinary text used the slot, but its row has not been trained for the new meaning.",
        "Train the rows, update whatever spells the old names, and declare it (tokcompat bump).",
    ),
    Rule(
        "role-changed",
        _CONDITIONAL,
        "A role (BOS, EOS, PAD, UNK, CLS, SEP, MASK, an image or audio placeholder) names another token.",
        "Training and serving code finds these tokens by role. With a wrong EOS, generation does not stop.",
        "Restore the role, or check that the weights and the serving code expect it and declare it (tokcompat bump).",
    ),
    Rule(
        "stop-ids-changed",
        _CONDITIONAL,
        "The set of IDs that end generation changed.",
        "Generation runs past the end of a turn, or stops in the middle of one.",
        "Restore the IDs, or check that the model ends its turns with them and declare it (tokcompat bump).",
    ),
    Rule(
        "token-flags-changed",
        _CONDITIONAL,
        "An added token's flags changed, or it is no longer matched whole, or newly is.",
        "Flags decide whether the token is recognised, what happens to spaces beside it, and whether decoding "
        "drops it.",
        "Restore the flags, or check prompts and output parsers that use the token and declare it (tokcompat bump).",
    ),
    Rule(
        "framing-changed",
        _CONDITIONAL,
        "The tokens or type IDs put around a text or a pair changed.",
        "Every input starts, ends or is segmented differently from those that the model was trained on.",
        "Restore the post-processor, or make callers add the right tokens and declare it (tokcompat bump).",
    ),
    Rule(
        "decoder-changed",
        _CONDITIONAL,
        "The same IDs decode to other text.",
        "The model is unaffected, but users and output parsers see other text.",
        "Restore the decoder, or check what reads the output and declare it (tokcompat bump).",
    ),
    Rule(
        "length-changed",
        _CONDITIONAL,
        "Truncation, padding, their side or the maximum length changed.",
        "Long inputs are cut, or batches padded, differently. Saving after a truncating call stores this by accident.",
        "Restore the setting, or check it against the model's context length and declare it (tokcompat bump).",
    ),
    Rule(
        "class-changed",
        _CONDITIONAL,
        "transformers loads the folder with another tokenizer class.",
        "The class brings its own defaults and, in transformers 5, its own pipeline.",
        "Restore tokenizer_class, or check the code that loads the folder and declare it (tokcompat bump).",
    ),
    Rule(
        "file-renamed",
        _CONDITIONAL,
        "A folder with configs keeps its vocabulary under a name that transformers does not look for.",
        "Loading the folder fails, or silently gives a tokenizer with no vocabulary.",
        "Restore the file's name, or point every reader at the new one and declare it (tokcompat bump).",
    ),
    Rule(
        "chat-template-changed",
        _CONDITIONAL,
        "A chat template renders another prompt, or was added or removed.",
        "The model was tuned on the old layout, and parsers of its output expect that layout.",
        "Restore the template, or evaluate the model with the new prompt and declare it (tokcompat bump).",
    ),
    Rule(
        "unproven-change",
        _CONDITIONAL,
        "Something differs that may matter, and neither a witness nor an equivalence was found.",
        "A search that finds nothing proves nothing, and what could not be checked does not pass.",
        "Review the change. If it is harmless, waive this finding; if not, declare it (tokcompat bump).",
    ),
    Rule(
        "reader-too-old",
        _CONDITIONAL,
        "The files need a newer library than policy.readers allows.",
        "Servers and users on the older release fail to load the tokenizer, or load it without its template.",
        "Save the files with the older library, or upgrade the readers and declare it (tokcompat bump).",
    ),
    Rule(
        "token-growth",
        _CONDITIONAL,
        "Token counts on the corpus grew past policy.max_token_growth.",
        "More tokens for the same text cost time, money and context.",
        "Find the cause in the other findings, or accept the cost and declare it (tokcompat bump).",
    ),
    Rule(
        "ids-exceed-embedding",
        _BREAK,
        "New flaw: there are IDs past the embedding's last row.",
        "The first text that uses such a token crashes the model with an index error.",
        "Resize the embedding and commit the new vocab_size in config.json with the tokens.",
        defect=True,
    ),
    Rule(
        "files-disagree",
        _BREAK,
        "New flaw: two files in the folder give different IDs for the same text.",
        "Each library reads a file of its own choice, so training and serving can use different tokenizers.",
        "Regenerate the stale file from the other, or delete it.",
        defect=True,
    ),
    Rule(
        "id-conflict",
        _BREAK,
        "New flaw: IDs collide, or the library would not assign them as declared.",
        "Two tokens share a row, or the ID in the file is not the one that the model gets.",
        "Give every token an ID of its own, and number added tokens in order from the end of the vocabulary.",
        defect=True,
    ),
    Rule(
        "settings-disagree",
        _CONDITIONAL,
        "New flaw: files in the folder disagree on a role or a flag.",
        "Which file wins depends on the library and its version.",
        "Make the files agree.",
    ),
    Rule(
        "double-bos",
        _CONDITIONAL,
        "New flaw: the chat template and the post-processor both add BOS.",
        "Code that renders a prompt and then encodes it sends two BOS tokens, and the output drifts.",
        "Add BOS in one place, or make every caller encode prompts with add_special_tokens=False.",
    ),
    Rule(
        "pad-is-eos",
        _CONDITIONAL,
        "New flaw: PAD is the EOS token.",
        "Training masks padding out of the loss, and EOS with it, so fine-tunes never learn to stop.",
        "Use a token of its own for padding.",
    ),
    Rule(
        "marker-not-a-token",
        _CONDITIONAL,
        "New flaw: the chat template writes a marker that is no token.",
        "The marker reaches the model as several ordinary tokens, which any user can type.",
        "Fix the marker's spelling, or add it as a special token.",
    ),
    Rule(
        "stop-misses-turn-end",
        _CONDITIONAL,
        "New flaw: the token that ends the template's assistant turn is no stop ID.",
        "Generation runs on past the end of the answer.",
        "Add the token's ID to eos_token_id in generation_config.json.",
    ),
    Rule(
        "coverage-lost",
        _CONDITIONAL,
        "New flaw: text that used to survive encoding and decoding no longer does.",
        "Characters are dropped or become the unknown token, so the model can neither read nor write them.",
        "Restore the byte tokens or the decoder that the text needs.",
    ),
    Rule(
        "reader-raised",
        _NOTICE,
        "The files need a newer library than before, within what policy.readers allows.",
        "Nothing changes for the readers that the policy names, but older ones can no longer load everything.",
        "If older readers matter, name them in policy.readers.",
    ),
    Rule(
        "stop-ids-unstated",
        _NOTICE,
        "A generation config arrived that names no stop ID.",
        "Servers still stop at EOS, but transformers' generate() reads stop IDs from this file alone once it exists.",
        "Copy eos_token_id from config.json into generation_config.json.",
    ),
    Rule(
        "offsets-changed",
        _NOTICE,
        "Only character offsets move.",
        "IDs and text stay the same. Code that maps tokens back to spans, as for entities or answers, may notice.",
        "Check code that uses offset mappings.",
    ),
    Rule(
        "emep-normalization",
        _BREAK,
        "EMEP flow: the families and the Unicode normalization both differ.",
        "The two tokenizers diverge at the byte level.",
        "Do not share weights between the two; retrain, and declare it (tokcompat bump).",
    ),
    Rule(
        "emep-cross-family-overlap",
        _BREAK,
        "EMEP flow: the families differ, and the vocabularies overlap by less than the threshold (95%).",
        "Too many tokens have no counterpart.",
        "Do not share weights between the two; retrain, and declare it (tokcompat bump).",
    ),
    Rule(
        "emep-overlap",
        _CONDITIONAL,
        "EMEP flow: within one family, the vocabularies overlap by less than the threshold (98%).",
        "Tokens that only one side has cannot be carried over.",
        "Remap the vocabulary, or use a fallback tokenizer.",
    ),
    Rule(
        "emep-special-tokens",
        _CONDITIONAL,
        "EMEP flow: BOS, EOS, PAD or UNK differs in string or ID.",
        "Sequences start, end or are padded with a token that the weights know as another.",
        "Remap those IDs, or retrain their embeddings.",
    ),
    Rule(
        "emep-added-tokens",
        _CONDITIONAL,
        "EMEP flow: the added tokens differ in text or ID.",
        "An added token that only one side has has no trained row on the other.",
        "Keep the added tokens that both have, or retrain.",
    ),
)

RULES = {rule.id: rule for rule in _RULES}
