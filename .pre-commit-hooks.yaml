- id: tokcompat
  name: tokcompat
  description: Block commits that break a tokenizer.
  entry: tokcompat check --staged
  language: python
  # pre-commit never passes deleted paths, so a hook that filters by name would miss a deleted tokenizer.
  always_run: true
  pass_filenames: false
  # A pass can carry warnings, which pre-commit would hide. Without any, it is one line.
  verbose: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
- id: tokcompat-lint
  name: tokcompat lint
  description: Block commits while a tokenizer or chat template has a defect.
  entry: tokcompat lint --staged
  language: python
  files: (?i)(tok|vocab|merges|config|template|piece|tekken)[^/]*$|\.(jinja2?|j2|gguf|model|safetensors)$
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
