"""One form for each behaviour, however a file spells it."""
