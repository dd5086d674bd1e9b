"""What a comparison can add about the weights, where tokens moved and both sides' weights are at hand."""

from __future__ import annotations

from tokcompat.core.errors import TokcompatError
from tokcompat.core.phrasing import visible
from tokcompat.core.source import Source
from tokcompat.runtimes.case import Case

_SAMPLES = 2


def on_weights(case: Case) -> tuple[str, ...]:
    """Sentences for the report. They are never findings: the verdict is about the weights that are already in use."""
    old, new = case.old.source, case.new.source
    if not (_has_weights(old) and _has_weights(new) and any(view.tokens.moved for view in case.views)):
        return ()
    from tokcompat.weights.checkpoint import TensorChoice, open_checkpoint
    from tokcompat.weights.remapping import match_bundles
    from tokcompat.weights.verify import check_sentence, stray_phrase, verify

    try:
        checkpoints = open_checkpoint(old), open_checkpoint(new)
        found = verify(match_bundles(case.old, case.new, case.pool), *checkpoints, TensorChoice(), case.progress)
    except TokcompatError as error:
        return (f"The weights were not checked. {error.cause}",)
    remarks = []
    for check in found.tensors:
        sentence, samples = check_sentence(check), map(stray_phrase, check.samples[:_SAMPLES])
        remarks.append(f"{sentence.removesuffix('.')}: {'; '.join(samples)}." if check.samples else sentence)
    return (*remarks, *map(visible, found.faults))


def _has_weights(source: Source) -> bool:
    files = [file for name, file in source.files.items() if name.endswith(".safetensors")]
    return bool(files) and not any(file.remote for file in files)
