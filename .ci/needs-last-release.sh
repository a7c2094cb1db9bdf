#!/usr/bin/env bash
# The last release's program, and a custom stage that is built on its library. They come from this repository's history.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
release=8bbda39
[[ ! -x $tools/bin/sluice-$release || ! -x $tools/bin/shout-$release ]] || exit 0

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git -C "$(dirname "$0")/.." archive $release | tar -x -C "$source"
go -C "$source" build -ldflags='-s -w' -o "$tools/bin/sluice-$release" ./cmd/sluice
go -C "$source" build -ldflags='-s -w' -o "$tools/bin/shout-$release" ./examples/shout
