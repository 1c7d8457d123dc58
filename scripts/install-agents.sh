#!/bin/sh
# Installs the pinned agent CLIs, and the pytest that they run, for the tests in tests/agents.
# From the system these also need zsh, and bubblewrap and socat for Claude Code's own sandbox.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
folder=${TOOLAHEAD_TEST_TOOLS:-$root/target/tools}/agents
agents="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0"
python_packages="pytest==9.2.0 pytest-xdist==3.8.0"

missing=
for pair in zsh:zsh bwrap:bubblewrap socat:socat; do
    command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
    if [ "$(id -u)" -ne 0 ] || ! command -v apt-get >/dev/null; then
        echo "install-agents: install these system packages first:$missing" >&2
        exit 1
    fi
    apt-get update -qq
    # shellcheck disable=SC2086 # a list of words
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
fi

if [ "$(cat "$folder/installed" 2>/dev/null)" = "$agents $python_packages" ]; then
    exit 0
fi
mkdir -p "$folder"
# shellcheck disable=SC2086 # a list of words
npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund --no-package-lock --silent $agents
python3 -m venv "$folder/venv"
# shellcheck disable=SC2086 # a list of words
"$folder/venv/bin/pip" install --quiet --disable-pip-version-check $python_packages
echo "$agents $python_packages" >"$folder/installed"
