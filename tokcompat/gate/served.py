"""An entry's files, wherever it says they are: in the repository or on the Hub, and under an overriding template."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tokcompat.core.errors import NoTokenizer
from tokcompat.core.source import RankSettings, Source
from tokcompat.gate.deploy_files import deployed
from tokcompat.gate.files import TokenizerFiles, files_at
from tokcompat.manifest.hub_models import HubFrom, HubModel, model_at
from tokcompat.manifest.model import Entry, Pin
from tokcompat.sources.history import short
from tokcompat.sources.snapshot import Snapshot


def files_of(snapshot: Snapshot, entry: Entry | Pin, label: str | None = None, offline: bool = False) -> TokenizerFiles:
    """Nothing is asked of the Hub until the files are loaded."""
    if entry.hub_from:
        files = _deployed_files(snapshot, entry.hub_from, entry.ranks, offline)
    elif model := model_at(entry.path):
        files = hub_files(model, entry.ranks, offline)
    else:
        files = files_at(snapshot, entry.path, entry.ranks, label)
    return replace(files, override=files_at(snapshot, entry.chat_template)) if entry.chat_template else files


def hub_files(model: HubModel, ranks: RankSettings, offline: bool) -> TokenizerFiles:
    label = f"{model.name}@{short(model.revision or 'main')}"
    return TokenizerFiles(str(model), label, ranks, partial(_from_hub, model, ranks, offline), model=model)


def _from_hub(model: HubModel, ranks: RankSettings, offline: bool) -> Source:
    from tokcompat.sources.hub import from_hub

    return replace(from_hub(model.name, model.revision, offline=offline), ranks=ranks)


def _deployed_files(snapshot: Snapshot, keys: HubFrom, ranks: RankSettings, offline: bool) -> TokenizerFiles:
    try:
        return hub_files(deployed(snapshot, keys).model, ranks, offline)
    except NoTokenizer:
        pass

    def load() -> Source:
        # This raises again, at a point where it is known whose fault it is.
        return _from_hub(deployed(snapshot, keys).model, ranks, offline)

    # With the deploy file standing for the model, any edit to it counts as a change, and nothing else does.
    return replace(files_at(snapshot, keys.file, ranks), path=str(keys), load=load, is_unnamed=True)
