"""Runs in the child, in the user's interpreter: how well a causal model predicts given tokens."""

from __future__ import annotations

import math
import os
from importlib import import_module
from typing import Any

from tokcompat.core.json_types import JsonObject

os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
_LOGITS_AT_ONCE = 512


class ModelRunner:
    def __init__(self, setup: JsonObject) -> None:
        self.torch, transformers = import_module("torch"), import_module("transformers")
        torch, folder = self.torch, setup["folder"]
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if getattr(
            transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False), "is_encoder_decoder", False
        ):
            raise ValueError("it is an encoder-decoder model")
        precision = {
            "torch_dtype" if transformers.__version__ < "5" else "dtype": "auto" if device == "cuda" else torch.float32
        }
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True, **precision
        )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(f"the weights lack {missing[0]}")
        self.model = model.to(device).eval()
        # transformers also loads BERT as a causal model, though it sees the tokens that follow.
        first, second = (self._logits([1, last])[0].float() for last in (2, 3))
        if not torch.allclose(first, second, atol=0.01 * float(first.std())):
            raise ValueError("it is not a causal model")

    def describe(self) -> JsonObject:
        return {
            "rows": self.model.get_input_embeddings().weight.shape[0],
            "context": getattr(self.model.config.get_text_config(), "max_position_embeddings", None),
            "device": self.model.device.type,
        }

    def bits(self, sequences: list[tuple[list[int], list[int]]]) -> list[float]:
        """Each sequence comes with the places of the tokens to score."""
        return [self._nats(ids, places) / math.log(2) for ids, places in sequences]

    def _nats(self, ids: list[int], places: list[int]) -> float:
        logits, total = self._logits(ids), 0.0
        for start in range(0, len(places), _LOGITS_AT_ONCE):
            some = places[start : start + _LOGITS_AT_ONCE]
            chances = logits[[at - 1 for at in some]].float().log_softmax(-1)
            total -= float(chances[range(len(some)), [ids[at] for at in some]].sum())
        return total

    def _logits(self, ids: list[int]) -> Any:
        with self.torch.inference_mode():
            return self.model(self.torch.tensor([ids], device=self.model.device)).logits[0]
