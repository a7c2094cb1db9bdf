#!/usr/bin/env bash
# OpenAI's Python client and a JSON Schema validator, for the program openai-python.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if [[ ! -x $tools/bin/openai-python ]]; then
  python3 -m pip install -q --upgrade --target "$tools/openai-py" openai==3.76.1 jsonschema==4.26.0
  printf '#!/bin/sh\nPYTHONPATH="%s" PYTHONDONTWRITEBYTECODE=1 exec python3 "$@"\n' "$tools/openai-py" >"$tools/bin/openai-python"
  chmod +x "$tools/bin/openai-python"
fi
