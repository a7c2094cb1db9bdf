#!/usr/bin/env bash
# What the Python examples need: espeak-ng, and nats-py for the program nats-python.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if ! command -v espeak-ng >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends espeak-ng
fi

if [[ ! -x $tools/bin/nats-python ]]; then
  python3 -m pip install -q --upgrade --target "$tools/nats-py" nats-py==2.16.0
  printf '#!/bin/sh\nPYTHONPATH="%s" PYTHONDONTWRITEBYTECODE=1 exec python3 "$@"\n' "$tools/nats-py" >"$tools/bin/nats-python"
  chmod +x "$tools/bin/nats-python"
fi
