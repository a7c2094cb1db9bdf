#!/usr/bin/env bash
# The programs with which a test makes two hosts out of network namespaces: ip, unshare and nsenter.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if ! command -v ip >/dev/null || ! command -v unshare >/dev/null || ! command -v nsenter >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends iproute2 util-linux
fi
