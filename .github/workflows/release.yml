name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The binary then needs no newer a C library than Debian 12 has.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - run: cargo build --release --locked --package whyred
      - name: Check that the tag names this version
        run: test "$(target/release/whyred --version)" = "whyred ${GITHUB_REF_NAME#v}"
      - name: Package it
        run: |
          deploy/debian/build target/release/whyred dist
          strip -o whyred target/release/whyred
          tar -czf "dist/whyred-$GITHUB_REF_NAME-linux-$(uname -m).tar.gz" whyred README.md LICENSE-APACHE LICENSE-MIT
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: |
          sha256sum whyred* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes whyred* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
