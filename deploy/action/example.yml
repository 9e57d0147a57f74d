# A workflow with whyred as its last job. Replace OWNER with the owner of your copy of whyred's repository.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: make test

  whyred:
    # List every other job. It also runs when they pass, to update the comment.
    needs: [test]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      actions: read
      checks: read
      contents: read
      pull-requests: write
    steps:
      - uses: OWNER/whyred/deploy/action@v0.1.0
        with:
          comment: true
