#!/bin/sh
# Runs the tests that drive the real agent CLIs and shells (Linux). Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

export TOOLAHEAD_BIN="${TOOLAHEAD_BIN:-target/debug/toolahead}" PYTHONPATH=tests
exec "${TOOLAHEAD_TEST_TOOLS:-target/tools}/agents/venv/bin/python" -B -m agents "$@"
