name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      image: python:3.11-bookworm
      # Some tests change user and make namespaces, and many segments exist at once.
      options: --privileged --init --shm-size 2g
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests build the first release from its commit
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run
