#!/usr/bin/env bash
# A less usual cluster: external etcd, its own image repository, a control-plane node whose kubelet goes through
# the load balancer, a worker without kubectl that is drained once for two hops, and one that is off and catches up.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.32.3 HOP=1.33.4 TO=1.34.3
REPOSITORY=registry.site.example/k8s

kubelet_uses_load_balancer() { on cp1 grep -F "server: https://198.51.100.1:6443" /etc/kubernetes/kubelet.conf; }
pinned() { on "$1" ctr -n k8s.io images list "name==$2" | grep -q io.cri-containerd.pinned=pinned; }

all_pods_run_the_new_images() {
  equal "$(on cp1 kubeadm config images list --kubernetes-version v$TO --image-repository $REPOSITORY |
    sed -e '\|/pause:|d' -e '\|/etcd:|d' -e 's/$/ true/' | sort)" \
    "$(kubectl -n kube-system get pods -o json | jq -r '.items[] | "\(.spec.containers[0].image) \(.status.containerStatuses[0].ready)"' | sort -u)"
}

begin $FROM $HOP $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up --load-balancer --external-etcd --image-repository $REPOSITORY $FROM cp1 w1 w2
carry bundle
for node in cp1 w1 w2; do must "first contact on $node" first_contact $node; done
on w1 rm /usr/bin/kubectl
must "the kubelet of cp1 talks to the load balancer" kubelet_uses_load_balancer
start_sampler

step "A worker is off"
kubectl drain w2 --ignore-daemonsets --timeout=120s
kubectl uncordon w2
lab crash w2
must "w2 is not Ready" eventually 120 node_is w2 $FROM Unknown
start_installer cp1 plan $BUNDLE "${LAB_FLAGS[@]}"
await_installer cp1
check "plan refuses" exited cp1 4
check "and names it" contains "[nodes-ready] w2" "$WORK/cp1.log"

step "Two hops without it, with one drain for the other worker"
for node in w1 cp1; do start_upgrade $node --skip-check nodes-ready --drain-once; done
finish_installers
check "w1 is Ready at v$TO" node_is w1 $TO
check "it was drained once" equal 1 "$(grep -c 'w1: drain: done' "$WORK/cp1.log")"
check "the kubelet of cp1 still talks to the load balancer" kubelet_uses_load_balancer
check "w1 still has no kubectl" on w1 test ! -e /usr/bin/kubectl
check "external etcd has a snapshot" on cp1 test -s /var/lib/sealift/backup/v$TO/etcd.db
check "so has the earlier hop" on cp1 test -s /var/lib/sealift/backup/v$HOP/etcd.db
check "the target's images are pinned, under the cluster's names" pinned cp1 $REPOSITORY/kube-apiserver:v$TO
check "and those that a rollback would run" pinned cp1 $REPOSITORY/kube-apiserver:v$HOP
check "also back to the start" pinned cp1 $REPOSITORY/kube-apiserver:v$FROM

step "The worker returns, and catches up"
lab boot w2
for node in w2 cp1; do start_upgrade $node; done
finish_installers
for node in cp1 w1 w2; do check "$node is Ready at v$TO" node_is $node $TO; done
check "every kube-system pod is Ready on its new image" all_pods_run_the_new_images
check "only w2 was drained" equal "w2" "$(grep -oP '\w+(?=: drain: done)' "$WORK/cp1.log")"

step "Version skew"
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
check "w1 went straight to v$TO" sampled w1 kubelet $FROM $TO

step "The worker without kubectl goes back by itself"
start_installer w1 rollback --yes
finish_installers
check "w1 is Ready at v$FROM" node_is w1 $FROM
