name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt --target aarch64-apple-darwin
          rustup default 1.95.0
      - name: Allow user namespaces, which the overlay and FUSE views need
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check
        run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run
        env:
          TOOLAHEAD_EXPECT_VIEW: overlay
