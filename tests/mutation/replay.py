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
    if witness.labels == ("old", "new"):
        readers = [_reader(old_readers, witness.old_reader or witness.reader), _reader(new_readers, witness.reader)]
    else:
        readers = [attempt(file_reader, new_folder / name) for name in witness.labels]
    for label, reader, stated in zip(witness.labels, readers, (witness.old, witness.new), strict=True):
        got = REFUSED if reader is REFUSED else attempt(getattr(reader, witness.kind), witness.input, **options)
        if got != (REFUSED if isinstance(stated, dict) and "error" in stated else stated):
            call = f"{witness.reader} {witness.kind}({witness.input!r:.300}, {options})"
            return f"{call} on {label} is said to give {stated!r:.300}, but gives {got!r:.300}"
    return None


def _reader(readers, library):
    if library == "transformers":
        return readers[-1]
    return next((each for each in readers if each is REFUSED or each.library == library), readers[0])
