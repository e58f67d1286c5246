name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  scripts:
    runs-on: ubuntu-latest
    # The scripts install Debian's packages, and the expected compiler messages are this version's.
    container: rust:1.95-bookworm
    strategy:
      fail-fast: false
      matrix:
        script:
          - scripts/lint
          - scripts/test
          - scripts/packages --all
          - scripts/chaos --sabotage fencing && scripts/chaos --sabotage order
          - apt-get update && apt-get install -y default-jdk-headless python3-pip && scripts/cdc
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt && git config --global --add safe.directory '*'
      - run: ${{ matrix.script }}
