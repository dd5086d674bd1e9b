"""tokendrift at its strictest: `tokendrift ci` with no growth allowed, in total or for any one text."""

from functools import lru_cache

from tokendrift.core.baseline import CIThresholds, build_baseline, run_ci
from tokendrift.core.loader import TokenizerLoader
from tokendrift.models import CorpusEntry

from tests.mutation.probes import ODDITIES, PROSE
from tests.mutation.readers import REFUSED, attempt

# Every general text that the judge has. It gets none that is aimed at an edit, and neither does tokcompat.
_CORPUS = [CorpusEntry(str(index), text) for index, text in enumerate(PROSE + ODDITIES)]
_NO_GROWTH = CIThresholds(max_total_growth_pct=0, max_entry_growth_pct=0)


def tokendrift_blocks(pair):
    """None if a side has no tokenizer.json, which is the only kind of file that it reads."""
    old, new = (side.folder / "tokenizer.json" for side in (pair.old, pair.new))
    if not (old.exists() and new.exists()):
        return None
    baseline = _baseline(old)
    report = attempt(lambda: run_ci(baseline, TokenizerLoader.load(str(new)), _CORPUS, _NO_GROWTH))
    return report is REFUSED or not report.passed


@lru_cache(maxsize=1)
def _baseline(path):
    return build_baseline(TokenizerLoader.load(str(path)), _CORPUS)
