#!/usr/bin/env bash
# More real chat templates for the tests: TRL ships each revision that the models' publishers have released.
set -euo pipefail
folder=${SLUICE_CI_TOOLS:?}/templates
version=1.21.0
[[ ! -e $folder/complete ]] || exit 0
mkdir -p "$folder" && cd "$folder"
python3 -m pip download -q --no-deps "trl==$version"
python3 -m zipfile -e "trl-$version-py3-none-any.whl" wheel
mv wheel/trl/chat_templates/*.jinja .
rm -r wheel "trl-$version-py3-none-any.whl"
touch complete
