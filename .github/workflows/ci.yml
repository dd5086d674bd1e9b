name: CI

on:
  push:
    branches: [main]
  pull_request:
  merge_group:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: Lint and test
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      # The Action's test runs act in a network namespace of its own, which Ubuntu reserves for root by default.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  action:
    name: The Action on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - name: Break the example tokenizer
        shell: bash
        run: python examples/swap_ids.py examples/tokenizer/tokenizer.json
      - id: tokcompat
        uses: ./ # zizmor: ignore[self-repository] The step above edits this very checkout.
        with:
          target: HEAD
          fail-on-block: false
      - name: It was blocked
        shell: bash
        env:
          VERDICT: ${{ steps.tokcompat.outputs.verdict }}
        run: test "$VERDICT" = INCOMPATIBLE

  image:
    name: The image
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - run: docker build --tag tokcompat .
      - run: docker run --volume "$PWD:/repository" tokcompat inspect examples/tokenizer
