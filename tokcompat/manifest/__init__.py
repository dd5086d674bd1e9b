"""tokcompat.yaml: `reader` turns its bytes into the data of `model`, and `editor` changes values in place."""

DEFAULT_PATH = "tokcompat.yaml"
