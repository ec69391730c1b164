name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        python: ["3.11"]
        include:
          - os: ubuntu-latest
            python: "3.13"
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python scripts/run_tests.py
      - name: Lint, types and the import contract
        if: runner.os == 'Linux'
        run: bash .ci/lint

  runtime-alone:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, extra: cpu }
          - { os: macos-latest, extra: cpu }
          - { os: windows-latest, extra: directml }
          - { os: windows-latest, extra: windowsml }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install ".[${{ matrix.extra }}]"
      - run: onnxferry providers
      - run: onnxferry predict tests/formats/version-1/model docs/report.png
