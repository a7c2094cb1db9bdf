#!/usr/bin/env bash
# lm-evaluation-harness without torch, for the program lm-eval-python. It takes its tokenizers from transformers.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if [[ ! -x $tools/bin/lm-eval-python ]]; then
  python3 -m venv "$tools/lm-eval"
  "$tools/lm-eval/bin/pip" install -q --no-compile 'lm-eval[api]==0.4.13' transformers==5.27.1 datasets==5.2.0
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$tools/lm-eval/bin/python" >"$tools/bin/lm-eval-python"
  chmod +x "$tools/bin/lm-eval-python"
fi
