#!/usr/bin/env bash
# The linters: golangci-lint, ruff and mypy.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if [[ ! -x $tools/bin/golangci-lint ]]; then
  micromamba create -q -y -p "$tools/lint" -c conda-forge golangci-lint=2.12.2
  ln -sf "$tools/lint/bin/golangci-lint" "$tools/bin/"
fi
if [[ ! -x $tools/bin/mypy ]]; then
  python3 -m venv "$tools/python-lint"
  "$tools/python-lint/bin/pip" install -q ruff==0.16.9 mypy==1.20.0
  ln -sf "$tools"/python-lint/bin/{ruff,mypy} "$tools/bin/"
fi
