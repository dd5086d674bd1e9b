"""How a runtime is named."""

import pytest

from tokcompat.core.errors import TokcompatError
from tokcompat.core.names import is_runtime_file
from tokcompat.core.runtime_spec import LOCKED, parse_runtime


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("auto", "auto"),
        ("Llama.cpp", "llama.cpp"),
        ("transformers", f"transformers=={LOCKED['transformers']}"),
        ("mistral_common == 1.8.0", "mistral-common==1.8.0"),
        ("transformers==5.0.0rc1", "transformers==5.0.0rc1"),
        ("python:C:/Tools/python.exe", "python:C:/Tools/python.exe"),
    ],
)
def test_a_runtime_is_read_as_people_type_it(text, meaning):
    assert str(parse_runtime(text)) == meaning


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("transfomers", "Did you mean transformers?"),
        ("triton", "Use one of auto, builtin"),
        ("transformers>=5", "Name one release with =="),
        ("transformers @ https://example.com/t.whl", "Name one release with =="),
        ("transformers==5.*", "not the number of a published release"),
        ("transformers==5.0 --index-url=x", "not the number of a published release"),
        ("tokenizers==0.19.1", "older than 0.21"),
        ("llama.cpp==1", "takes no version"),
        ("uv.lock", "Only the manifest"),
        ("python:", "names no interpreter"),
    ],
)
def test_a_bad_runtime_gets_its_cause_and_fix(text, said):
    with pytest.raises(TokcompatError) as error:
        parse_runtime(text)
    assert said in str(error.value)


def test_the_manifest_cannot_name_an_interpreter():
    assert not is_runtime_file("python:tools/run.txt")
    with pytest.raises(TokcompatError, match="cannot name an interpreter"):
        parse_runtime("python:tools/run.txt", allow_python=False)
