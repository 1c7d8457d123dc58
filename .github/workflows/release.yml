name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

env:
  GH_REPO: ${{ github.repository }}
  RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}

jobs:
  draft:
    runs-on: ubuntu-24.04
    steps:
      - name: Open a draft
        run: gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}

  packages:
    needs: draft
    strategy:
      # One platform's failure leaves the others in the draft.
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal
          rustup default 1.95.0
      - name: Build the packages and run the demo
        run: scripts/release
      - name: Check that the tag names this version
        run: test -f "target/dist/toolahead-${GITHUB_REF_NAME#v}.tgz"
      - name: Add this platform's packages to the draft
        run: gh release upload "$GITHUB_REF_NAME" --clobber target/dist/{*.whl,*.tar.gz*,toolahead-[a-z]*.tgz}
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            target/dist/*.sha256
            target/dist/toolahead-[0-9]*.tgz

  shared:
    needs: packages
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Add the main npm package, and a formula for the platforms that were built
        run: |
          packaging/homebrew/formula "${GITHUB_REF_NAME#v}" dist "$RELEASE_URL" >dist/toolahead.rb
          gh release upload "$GITHUB_REF_NAME" --clobber dist/toolahead.rb dist/*.tgz
        env:
          GH_TOKEN: ${{ github.token }}
