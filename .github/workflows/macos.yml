name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  seatbelt:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy
          rustup default 1.95.0
      - name: Lint
        run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - name: Test the profile, the log's parser and the mapping of paths
        run: cargo test --locked -p toolahead-profiles -p toolahead-sandbox -p toolahead-store
      - name: Pass the self-test
        run: cargo run --locked --bin toolahead -- doctor --report
      - name: Run the demo, which must replay
        run: |
          target/debug/toolahead demo | tee target/demo.txt
          test "$(grep -c '(replayed)' target/demo.txt)" -eq 2
      - name: Install pytest and vitest
        if: ${{ !cancelled() }}
        run: scripts/install-toolchains.sh
      - name: Contain, hit with pytest, vitest and go, and miss with cargo
        if: ${{ !cancelled() }}
        run: cargo test --locked --test it 'clone::'
