#!/usr/bin/env bash
# A reader of xlsx that is not ours, for the program openpyxl-python.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

version=3.1.5
dir=$tools/openpyxl-$version
if ! grep -qsF "$dir" "$tools/bin/openpyxl-python"; then
  python3 -m pip install -q --upgrade --target "$dir" "openpyxl==$version"
  printf '#!/bin/sh\nPYTHONPATH="%s" PYTHONDONTWRITEBYTECODE=1 exec python3 "$@"\n' "$dir" >"$tools/bin/openpyxl-python"
  chmod +x "$tools/bin/openpyxl-python"
fi
