#!/usr/bin/env bash
# The programs that build a release and start it elsewhere: GoReleaser, buildah, QEMU and Wine.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

packages=()
command -v buildah >/dev/null || packages+=(buildah)
command -v unzip >/dev/null || packages+=(unzip)
command -v qemu-aarch64 >/dev/null || packages+=(qemu-user)
command -v wine >/dev/null || packages+=(wine wine64)
command -v x86_64-w64-mingw32-ld >/dev/null || packages+=(binutils-mingw-w64-x86-64)
if ((${#packages[@]})); then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}"
fi

if [[ ! -x $tools/bin/goreleaser ]]; then
  micromamba create -q -y -p "$tools/goreleaser" -c conda-forge goreleaser=2.11
  ln -sf "$tools/goreleaser/bin/goreleaser" "$tools/bin/goreleaser"
fi

if [[ ! -x $tools/bin/sluice-wine ]]; then
  # The overrides keep Wine from offering to download .NET and a browser engine.
  settings=(WINEPREFIX="$tools/wine" WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=)
  env "${settings[@]}" wineboot --init
  # Go's runtime needs ProcessPrng, which Wine 8 lacks. RtlGenRandom takes the same arguments.
  printf '%s\n' 'LIBRARY bcryptprimitives.dll' EXPORTS 'ProcessPrng = advapi32.SystemFunction036' >"$tools/wine/prng.def"
  x86_64-w64-mingw32-ld --shared --entry 0 -o "$tools/wine/drive_c/windows/system32/bcryptprimitives.dll" "$tools/wine/prng.def"
  printf '#!/usr/bin/env bash\nexec env %s wine "$@"\n' "${settings[*]@Q}" >"$tools/bin/sluice-wine"
  chmod +x "$tools/bin/sluice-wine"
fi
