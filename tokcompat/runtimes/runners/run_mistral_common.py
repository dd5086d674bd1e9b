"""Runs in the child: a tekken file or a SentencePiece model in mistral-common, which builds prompts in code."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers import tekken
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

from tokcompat.core.json_types import Json, JsonObject
from tokcompat.runtimes.worker import attempt


class MistralCommonRunner:
    def __init__(self, folder: str, file: str, setup: JsonObject) -> None:
        self.chat = MistralTokenizer.from_file(str(Path(folder, file)), mode=ValidationMode.test)
        self.tokenizer = self.chat.instruct_tokenizer.tokenizer

    def encode(self, texts: list[str], framed: bool) -> list[Json]:
        return [attempt(self.tokenizer.encode, text, framed, False) for text in texts]

    def decode(self, sequences: list[list[int]], skip_special: bool) -> list[Json]:
        return [attempt(self._decode, ids, skip_special) for ids in sequences]

    def _decode(self, ids: list[int], skip_special: bool) -> Json:
        if skip_special or not any(map(self._is_special, ids)):
            return self.tokenizer.decode(ids)
        if hasattr(self.tokenizer, "_to_string"):
            return self.tokenizer.decode(ids, tekken.SpecialTokenPolicy.KEEP)
        # Releases before 1.6 have no policy.
        return self.tokenizer.to_string(ids)

    def _is_special(self, id: int) -> bool:
        if isinstance(self.tokenizer, tekken.Tekkenizer):
            return bool(id < self.tokenizer.num_special_tokens)
        return bool(self.tokenizer._model.IsControl(id))

    def render(
        self, conversations: list[JsonObject], template: str, variables: dict[str, str], now: datetime
    ) -> list[Json]:
        """There is no `template`: the file's version picks the layout."""

        def prompt(conversation: JsonObject) -> Json:
            request = ChatCompletionRequest(messages=conversation["messages"], tools=conversation.get("tools"))
            return self._decode(self.chat.encode_chat_completion(request).tokens, skip_special=False)

        return [attempt(prompt, conversation) for conversation in conversations]
