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
