# For a shared lock, which `hatch-torch init` writes. Copy it to .github/workflows/.
name: Tests

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  # A runner with no GPU gets the CPU build, which saves gigabytes.
  cpu:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      # This also fails if an update bot committed uv.lock without torch-auto/.
      - run: uv sync --locked
      - run: uv run pytest

  # The same lock gives this runner the build for its card. Delete the job if you have no GPU.
  gpu:
    # A pull request from a fork must not run on your own machine.
    if: github.event_name == 'push'
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: uv sync --locked
      # Otherwise a broken driver would let the tests pass on the CPU.
      - run: uv run verify-torch --require gpu
      - run: uv run pytest
