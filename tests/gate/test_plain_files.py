"""With no manifest, a changed file is judged by itself before its folder is searched."""

import pytest

from tests.gate.repos import CHAT, TEMPLATE, expect
from tokcompat.sources.git import Repository


@pytest.fixture
def texts(bare):
    for number in range(30):
        bare.write(f"data/{number}.txt", f"text {number}\n")
    bare.add_tokenizer()
    return bare


def test_its_neighbours_are_not_opened(texts, monkeypatch):
    texts.commit()
    texts.write("data/5.txt", "edited\n")
    texts.git("add", "--all")
    opened, size = [], Repository.size
    monkeypatch.setattr(Repository, "size", lambda self, oid: opened.append(oid) or size(self, oid))
    expect(texts.check(staged=True), 0, "no tokenizer changed")
    assert set(opened) == set(texts.git("rev-parse", "HEAD:data/5.txt", ":data/5.txt").split())


@pytest.mark.parametrize("staged", [True, False])
def test_a_tokenizer_under_any_name_is_found_by_what_it_was(texts, staged):
    texts.move(f"{CHAT}/tokenizer.json", "data/5.json")
    texts.commit()
    texts.write("data/5.json", "{}")
    if staged:
        texts.git("add", "--all")
    expect(texts.check(staged=staged), 2, "data: There is no tokenizer here")


def test_a_text_file_that_a_tokenizer_links_to_is_checked(texts):
    texts.write("data/5.txt", TEMPLATE)
    (texts.root / CHAT / "chat_template.jinja").symlink_to("../../data/5.txt")
    texts.commit()
    texts.write("data/5.txt", TEMPLATE.replace(": ", " says "))
    texts.git("add", "--all")
    expect(texts.check(staged=True), 1, "chat-template-changed")
