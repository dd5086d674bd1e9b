"""The figures, as Markdown."""

_FAULTS = {
    "Verdicts milder than the libraries show": "too mild",
    "Verdicts more severe than the edit can be": "too severe",
    "Pairs with a witness that does not replay": "witness does not replay",
    "Errors on files that the libraries run": "needless error",
    "Crashes": "crash",
}


def table(rows):
    changes = [row for row in rows if row["visible"]]
    harmless = [row for row in rows if row["harmless"] and not row["visible"]]
    unseen = [row for row in rows if not row["harmless"] and not row["visible"]]
    showable = [row for row in changes if row["showable"] and not row["error"]]
    lines = [
        ("", "tokcompat", "EMEP flow", "tokendrift"),
        ("---",) * 4,
        _compared("**Misses**: changes that the libraries show, passed", changes, blocked=False),
        _compared("The same, on the pairs that tokendrift reads", _readable(changes), blocked=False),
        _compared("**False alarms**: harmless edits, blocked", harmless, blocked=True),
        _compared("Edits that nothing showed, blocked", unseen, blocked=True),
        _own("Of those, blocked only as unproven", _count(unseen, "unproven")),
        _own(
            "**Confirmed witness**, where the judge found an input that shows the change",
            _share(_count(showable, "witnessed"), len(showable)),
        ),
        _own("Changes that only tokcompat's witness showed", sum(not row["judge"] for row in changes)),
        *(_own(title, sum(kind in row["faults"] for row in rows)) for title, kind in _FAULTS.items()),
        ("Pairs in a format that it cannot read", "0", "0", f"{len(rows) - len(_readable(rows)):,}"),
    ]
    summary = (
        f"{len(rows):,} pairs: {len(changes):,} changes that the libraries show, {len(harmless):,} harmless edits, and "
        f"{len(unseen):,} edits that nothing showed. {_count(rows, 'witnesses'):,} witnesses were replayed."
    )
    return "\n".join([summary, "", *(f"| {' | '.join(line)} |" for line in lines)])


def _readable(rows):
    return [row for row in rows if row["tokendrift"] is not None]


def _compared(title, rows, blocked):
    columns = (("blocked", rows), ("emep", rows), ("tokendrift", _readable(rows)))
    return (title, *(_share(sum(row[key] == blocked for row in some), len(some)) for key, some in columns))


def _own(title, value):
    return (title, str(value), "", "")


def _count(rows, key):
    return sum(row[key] for row in rows)


def _share(part, whole):
    return f"{part:,} of {whole:,}" + (f" ({part / whole:.1%})" if part else "")
