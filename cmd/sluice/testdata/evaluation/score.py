"""Prints as JSON what lm-evaluation-harness makes of quiz.yaml. Run it in this folder.

With the URL of a server, it scores through /v1/completions. With none, it scores with transformers, and made reference.json:

    pip install lm-eval==0.4.13 transformers==5.27.1 torch==2.16.0 accelerate
    python score.py >reference.json
"""

import json
import sys
from typing import Any

from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def score(backend: str, batch_size: int, **settings: str) -> dict[str, Any]:
    tasks = TaskManager(include_path=".", include_defaults=False)
    run = simple_evaluate(backend, settings, ["quiz"], task_manager=tasks, batch_size=batch_size, device="cpu", bootstrap_iters=0)
    questions = [sample["filtered_resps"] for sample in sorted(run["samples"]["quiz"], key=lambda sample: sample["doc_id"])]
    return {
        "accuracy": run["results"]["quiz"]["acc,none"],
        "log_likelihoods": [[round(value, 5) for value, _ in choices] for choices in questions],
        "is_greedy": [[greedy for _, greedy in choices] for choices in questions],
    }


if len(sys.argv) > 1:
    print(json.dumps(score("local-completions", 8, model=MODEL, base_url=sys.argv[1] + "/v1/completions")))
else:
    # The weights are bf16 in both. With float32, only the activations are wider.
    print(json.dumps({dtype: score("hf", 1, pretrained=MODEL, dtype=dtype) for dtype in ("bfloat16", "float32")}))
