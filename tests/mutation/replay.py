"""Running a witness again on the real libraries."""

from tests.mutation.loading import file_reader
from tests.mutation.readers import REFUSED, attempt

UNCHECKED = "unchecked"


def replay(witness, old_readers, new_readers, new_folder):
    """None if both outputs are as stated, UNCHECKED if it needs transformers 4, or else what went wrong."""
    options = dict(witness.options)
    if options.pop("transformers", 5) != 5:
        return UNCHECKED
    if witness.old == witness.new:
        return "its two outputs are equal"
    if witness.labels == ("earlier", "later"):
        return _replay_broken_prefix(witness, _reader(new_readers, witness.reader), options)
    if witness.labels in (("old", "new"), ("", "prompt"), ("", "IDs")):
        readers = [_reader(old_readers, witness.old_reader or witness.reader), _reader(new_readers, witness.reader)]
    else:
        readers = [attempt(file_reader, new_folder / name) for name in witness.labels]
    for label, reader, stated in zip(witness.labels, readers, (witness.old, witness.new), strict=True):
        # A flaw of one side has no old output, and no label for it.
        if not label:
            continue
        got = REFUSED if reader is REFUSED else attempt(getattr(reader, witness.kind), witness.input, **options)
        if got != (REFUSED if isinstance(stated, dict) and "error" in stated else stated):
            call = f"{witness.reader} {witness.kind}({witness.input!r:.300}, {options})"
            return f"{call} on {label} is said to give {stated!r:.300}, but gives {got!r:.300}"
    return None


def _replay_broken_prefix(witness, reader, options):
    """Both prompts are the new template's: one for the conversation, and one for its first few messages."""
    messages = witness.input["messages"]
    shorter = (
        {**witness.input, "messages": messages[:length], "add_generation_prompt": asks}
        for length in range(1, len(messages))
        for asks in (True, False)
    )
    if attempt(reader.chat, witness.input, **options) != witness.new:
        return f"the later prompt is not {witness.new!r:.300}"
    if not any(attempt(reader.chat, each, **options) == witness.old for each in shorter):
        return f"no earlier prompt is {witness.old!r:.300}"
    return "the earlier prompt starts the later one" if witness.new.startswith(witness.old) else None


def _reader(readers, library):
    if library == "transformers":
        return readers[-1]
    return next((each for each in readers if each is REFUSED or each.library == library), readers[0])
