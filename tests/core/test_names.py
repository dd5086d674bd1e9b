from tokcompat.core.names import CLASS_FILES
from tokcompat.runtimes.transformers_model import facts


def test_every_file_that_a_class_reads_is_known_by_name():
    assert {name for names in facts()["vocabulary_files"].values() for name in names} == CLASS_FILES
