# A pipeline needs no model. To shout a model's answer, list prefill, decode and postprocess first.
stages:
  - name: shout
    output: text
    stream: true
