stages:
  - prefill
  - decode
  - postprocess
  - name: mean
    output: bytes
    hidden_states: true
    tool_call_deltas: true
