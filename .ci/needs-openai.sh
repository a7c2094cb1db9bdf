#!/usr/bin/env bash
# OpenAI's Python client, its agents SDK and a JSON Schema validator, for the program openai-python.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

openai=3.76.1 agents=0.30.0
dir=$tools/openai-$openai-agents-$agents
if ! grep -qsF "$dir" "$tools/bin/openai-python"; then
  python3 -m pip install -q --upgrade --target "$dir" "openai==$openai" "openai-agents==$agents" jsonschema==4.26.0
  printf '#!/bin/sh\nPYTHONPATH="%s" PYTHONDONTWRITEBYTECODE=1 exec python3 "$@"\n' "$dir" >"$tools/bin/openai-python"
  chmod +x "$tools/bin/openai-python"
fi
