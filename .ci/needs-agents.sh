#!/usr/bin/env bash
# The coding agents codex, opencode and claude, and the program frameworks-python, which has the libraries of docs/guides/agents.md.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

# agent PROGRAM PACKAGE@VERSION
agent() {
  local dir=$tools/$1-${2##*@}
  [[ -x $dir/node_modules/.bin/$1 ]] || npm install --silent --no-audit --no-fund --prefix "$dir" "$2"
  ln -sfn "$dir/node_modules/.bin/$1" "$tools/bin/$1"
}

frameworks() {
  ! "$tools/bin/frameworks-python" -c 'import numpy' 2>/dev/null || return 0
  python3 -m venv "$tools/frameworks-py"
  "$tools/frameworks-py/bin/pip" install -q --no-compile --disable-pip-version-check \
    litellm==1.115.1 langchain-core==1.9.8 langchain-openai==1.8.11 langchain-anthropic==1.9.3 \
    openai==3.77.0 anthropic==2.25.0 openai-agents==0.30.0 numpy==2.4.6
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$tools/frameworks-py/bin/python" >"$tools/bin/frameworks-python"
  chmod +x "$tools/bin/frameworks-python"
}

frameworks &
python=$!
agent codex @openai/codex@0.177.4
agent opencode opencode-ai@1.19.5
agent claude @anthropic-ai/claude-code@2.1.358
wait $python
