#!/usr/bin/env bash
# Writes stored.zip with the binary of this release: make.sh PATH/TO/sluice. It needs jq, zip and nats-python.
set -euo pipefail
sluice=$(realpath "$1")
here=$(realpath "$(dirname "$0")")
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
mkdir "$work/stored"
cd "$work/stored"

# The tiny model "moe", as if it had been downloaded.
commit=0123456789abcdef0123456789abcdef01234567
repo=$work/hub/models--tiny--moe
mkdir -p "$repo/refs" "$repo/snapshots"
echo $commit >"$repo/refs/main"
cp -r "$here/../../../../internal/testmodel/testdata/moe" "$repo/snapshots/$commit"
export HF_HOME=$work HF_HUB_OFFLINE=1 SLUICE_CONFIG=sluice.yaml SLUICE_CACHE_DIR=cache SLUICE_DATA_DIR=data
export SLUICE_LISTEN=127.0.0.1:0 SLUICE_NATS_LISTEN=127.0.0.1:0 SLUICE_LOG_FORMAT=json

# Results last for ten years, the most that the release allows.
cat >sluice.yaml <<END
model: tiny/moe
quant: q4_0
result-ttl: 3650d
queue-storage: 8MiB
result_storage: 8MiB
END
cat >pipeline.yaml <<END
version: 1
stages:
  - prefill
  - decode
  - name: postprocess
    output: text
    stream: true
END
greedy='"temperature": 0, "ignore_eos": true, "seed": 1, "date": "2026-01-01"'
cat >waiting.jsonl <<END
{"id": "waiting-1", "prompt": "Why is the sky blue?", "max_tokens": 8, $greedy}
{"id": "waiting-2", "messages": [{"role": "user", "content": "Why is the sea blue?"}], "max_tokens": 8, $greedy}
{"id": "waiting-3", "prompt": "Add 2 and 3.", "raw": true, "max_tokens": 8, $greedy}
{"id": "waiting-4", "prompt": [5, 6, 7], "max_tokens": 8, $greedy}
END
cat >finished.jsonl <<END
{"id": "plain", "prompt": "Name three rivers.", "max_tokens": 8, "logprobs": 2}
{"prompt": "A job with no id is named by its content.", "max_tokens": 8, "stop": "END", "logit_bias": {"7": 1}}
{"id": "large", "prompt": "Go on.", "max_tokens": 1100, "logprobs": 20, $greedy}
END
echo "{\"id\": \"failed\", \"prompt\": \"$(printf 'zq %.0s' {1..2100})\"}" >"$work/failed.jsonl"

"$sluice" run --jobs waiting.jsonl >waiting-results.jsonl
"$sluice" experts trace --jobs waiting.jsonl --output trace.jsonl
"$sluice" experts simulate trace.jsonl --fractions 0.5 --policies lru,optimal --json >simulated.jsonl
"$sluice" experts calibrate --trace trace.jsonl
"$sluice" experts pack

start() {
  "$sluice" "$1" --pipeline pipeline.yaml 2>"$work/log" &
  server=$!
  until grep -qs '"listening"' "$work/log"; do kill -0 $server; sleep 0.1; done
  url=$(grep '"listening"' "$work/log" | jq -r .nats)
}
stop() { kill $server && wait $server && rm "$work/log"; }

start serve
# Of the large result's alternatives only the hash is kept, since they are most of the archive.
"$sluice" submit --nats "$url" --queue --jobs finished.jsonl >"$work/results.jsonl"
jq -c 'if .id == "large" then del(.logprobs) else . end' "$work/results.jsonl" >finished-results.jsonl
jq -r 'select(.id == "large") | .logprobs[] | (., .top[]) | .token' "$work/results.jsonl" | sha256sum | cut -c-64 >large.sha256
"$sluice" submit --nats "$url" --queue --jobs "$work/failed.jsonl" >failed-results.jsonl || true
stop

start orchestrator # with no worker, so that these jobs wait
nats-python - "$url" >>failed-results.jsonl <<END
import asyncio, sys, nats
async def main():
    conn = await nats.connect(sys.argv[1])
    await conn.request("sluice.queue", b'{"id": "cancelled", "prompt": "Hi"}', 60)
    for job in open("waiting.jsonl", "rb"):
        await conn.request("sluice.queue", job, 60)
    await conn.request("sluice.cancel", b"cancelled", 60)
    print((await conn.request("sluice.result", b'{"id": "cancelled"}', 60)).data.decode())
asyncio.run(main())
END
stop

rm -f "$here/stored.zip"
zip -q -9 -r -X "$here/stored.zip" .
