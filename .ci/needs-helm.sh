#!/usr/bin/env bash
# What checks the Helm chart: Helm, Kubernetes' control plane, and the definitions of KEDA's and the Prometheus Operator's resources.
set -euo pipefail
tools=${SLUICE_CI_TOOLS:?}
mkdir -p "$tools/bin"

if [[ ! -x $tools/bin/helm ]]; then
  micromamba create -q -y -p "$tools/kubernetes" -c conda-forge kubernetes-helm=4.2 kubernetes-server=1.34 etcd
  ln -sf "$tools"/kubernetes/bin/{etcd,kube-apiserver,kube-controller-manager,helm} "$tools/bin/"
fi

# The test finds the definitions beside the API server.
definitions=$tools/kubernetes/definitions
if [[ ! -d $definitions ]]; then
  source_of() { (cd / && go mod download "$1" && go list -m -f '{{.Dir}}' "$1"); }
  keda=$(source_of github.com/kedacore/keda/v2@v2.18.1)
  operator=$(source_of github.com/prometheus-operator/prometheus-operator@v0.86.1)
  install -D -m 644 -t "$definitions.partial" "$keda/config/crd/bases/keda.sh_scaledobjects.yaml" \
    "$operator"/example/prometheus-operator-crd/monitoring.coreos.com_{podmonitors,prometheusrules}.yaml
  mv "$definitions.partial" "$definitions"
fi
