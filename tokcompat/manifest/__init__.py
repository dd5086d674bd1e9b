"""tokcompat.yaml: `reader` turns its bytes into the data of `contents`, and `editor` changes values in place."""

DEFAULT_PATH = "tokcompat.yaml"
