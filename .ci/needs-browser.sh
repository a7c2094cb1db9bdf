#!/usr/bin/env bash
# What checks the status page: Chromium, ESLint, and TypeScript for the JSDoc types.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}

if ! command -v chromium >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core
fi

packages=(eslint@9.39.5 @eslint/js@9.39.5 typescript@5.9.3 @types/node@20.19.43)
if [[ $(cat "$tools/page/installed" 2>/dev/null) != "${packages[*]}" ]]; then
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$tools/page" "${packages[@]}"
  echo "${packages[*]}" >"$tools/page/installed"
fi
