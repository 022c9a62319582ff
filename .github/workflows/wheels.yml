name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]
  pull_request:
    paths: [setup.py, pyproject.toml, "**.cc", "**.h", .github/workflows/wheels.yml]

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build the wheel, as pyproject.toml says
        run: pipx run cibuildwheel==4.4.0 --output-dir wheelhouse
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.os }}
          path: wheelhouse/*.whl
          if-no-files-found: error
      - name: Run the quick tests on the wheel's kernel
        run: |
          wheel=$(echo wheelhouse/*.whl)
          python -m pip install --constraint constraints.txt "${wheel}[demo,dev,notebook,tensorboard]"
          unzip -o "$wheel" '*.so'
          PYTHONPATH=$PWD python -m pytest -n auto -m "not slow and not heavy"

  # Windows has no kernel and so no wheel of its own, and the tests need a POSIX system.
  windows:
    runs-on: windows-2025
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt .
      - name: Train, resume, predict and report
        run: |
          qlstm train forecast sine --epochs 2 --out runs/sine
          qlstm resume runs/sine --epochs 4
          qlstm predict runs/sine
          qlstm report runs/sine
