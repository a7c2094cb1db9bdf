apiVersion: v2
name: sluice
description: Serves mixture-of-experts language models with pools of workers that grow with the queue
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0" # for the preStop hook's sleep, since the image has no shell
