stages:
  - prefill
  - decode
  - postprocess
  - name: speak
    output: audio
    stream: true
