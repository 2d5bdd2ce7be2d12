name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      # The version that the oldest LightGBM and XGBoost in .ci/run have been installed on.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/datafusion-gbdt/target
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: .ci/run
