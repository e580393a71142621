# Configuration.
# shellcheck shell=bash disable=SC2016  # Other shells and jq expand what is in single quotes.

max_pods_are() { equal "$1" "$(kubectl get nodes -o 'jsonpath={.items[*].status.capacity.pods}')"; }

declaring() {
  echo "registryBurst: 22" >>"$KUBELET_CONFIG"
  printf '#!/bin/sh\nsed -i "s/^\\( *\\)registryBurst: 22/&\\n\\1maxPods: 55/" "$1"\n' | install /dev/stdin "$(site cp1)/editor"
  at cp1 'configuration.md: config adopt'
  at cp1 'configuration.md: $EDITOR'
  at cp1 'configuration.md: --cluster --dry-run'
  said cp1 "maxPods: 55"
  fails 1 grep 'maxPods: 55' "$KUBELET_CONFIG"
  at cp1 'configuration.md: sealift-node config apply cluster.yaml --cluster'
  eventually 60 max_pods_are "110 55"
  at cp1 'configuration.md: config diff'
  said cp1 "w1: as declared"
}

# w1 becomes as it was before the document, like a node that has just joined.
joining() {
  cp "$WORK/kubelet.yaml" "$KUBELET_CONFIG"
  on w1 rm -r /var/lib/sealift/config
  at w1 'configuration.md: config show ... --this-node'
  contains "maxPods: 55" "$KUBELET_CONFIG"
}

by_hand() {
  cp "$WORK/kubelet.yaml" "$KUBELET_CONFIG"
  on w1 rm -rf /root/patches-1.34
  lab_flags w1 /usr/bin/kubeadm "${LAB_FLAGS[@]:0:2}"
  trap 'no_lab_flags w1' EXIT
  at w1 'configuration.md: config patches ... kubeadm upgrade'
  contains "maxPods: 55" "$KUBELET_CONFIG"
}

part_configuration() {
  step "Configuration"
  KUBELET_CONFIG=$(disk_of w1)/var/lib/kubelet/config.yaml
  cp "$KUBELET_CONFIG" "$WORK/kubelet.yaml"
  check "configuration: a hand edit is adopted, added to and applied" declaring
  check "configuration: one node catches up" joining
  check "configuration: kubeadm by hand keeps the settings" by_hand
}
