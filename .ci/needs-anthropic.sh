#!/usr/bin/env bash
# Anthropic's Python client, for the program anthropic-python.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if [[ ! -x $tools/bin/anthropic-python ]]; then
  python3 -m pip install -q --upgrade --target "$tools/anthropic-py" anthropic==2.25.0
  python=$(python3 -c 'import sys; print(sys.executable)') # a version manager's shim would not work in an empty environment
  printf '#!/bin/sh\nPYTHONPATH="%s" PYTHONDONTWRITEBYTECODE=1 exec "%s" "$@"\n' "$tools/anthropic-py" "$python" >"$tools/bin/anthropic-python"
  chmod +x "$tools/bin/anthropic-python"
fi
