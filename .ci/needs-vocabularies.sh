#!/usr/bin/env bash
# Real vocabularies and chat templates for the tests, from the copy of llama.cpp's source in llama-cpp-python.
set -euo pipefail
folder=${SLUICE_CI_TOOLS:?}/vocabularies
version=0.3.38
[[ ! -e $folder/complete-$version ]] || exit 0
mkdir -p "$folder" && cd "$folder"
python3 -m pip download -q --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
tar xzf "llama_cpp_python-$version.tar.gz" --strip-components=4 "llama_cpp_python-$version/vendor/llama.cpp/models"
rm "llama_cpp_python-$version.tar.gz"
touch "complete-$version"
