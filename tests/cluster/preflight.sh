#!/usr/bin/env bash
# A healthy cluster has no finding. One with many faults gets them all in one refusal, and stays as it was.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
ONLY_ON_W1=registry.site.example/app:1
FAULTY_FLAGS=(--pre-hook /etc/no-such-hook --patches /root/patches)

# A build for this very cluster, from nothing but its inventory.
builds_from_inventory() {
  mkdir "$WORK/site"
  on cp1 sealift-node inventory >"$WORK/site/inventory.yaml"
  "$SEALIFT" init -f "$WORK/site/sealift.yaml" --inventory "$WORK/site/inventory.yaml"
  sed -i '/^sources:/d' "$WORK/site/sealift.yaml"
  sed -n '/^sources:/,$p' "$WORK/sealift.yaml" >>"$WORK/site/sealift.yaml"
  "$SEALIFT" build -f "$WORK/site/sealift.yaml" --key "$WORK/release" --cache "$WORK/cache-bundle" -o "$WORK/site.sealift"
  "$SEALIFT" inspect "$WORK/site.sealift" | grep "^Kubernetes  v${TO%.*}"
}

spoil_workloads() {
  deploy guarded 1
  kubectl create poddisruptionbudget guarded --selector app=guarded --min-available 1
  deploy scratch 1
  kubectl patch deployment scratch -p '{"spec":{"template":{"spec":{"volumes":[{"name":"data","emptyDir":{}}]}}}}'
  kubectl run bare --image $BUSYBOX --command -- busybox sleep 86400
  on w1 ctr -n k8s.io images tag $BUSYBOX $ONLY_ON_W1
  kubectl cordon cp1
  BUSYBOX=$ONLY_ON_W1 deploy lonely 1
  kubectl uncordon cp1
  kubectl rollout status deployment/scratch --timeout=120s
  kubectl wait pod/bare --for=condition=Ready --timeout=120s
  kubectl -n kube-system patch daemonset kube-proxy -p '{"spec":{"updateStrategy":{"type":"OnDelete"}}}'
  kubectl -n kube-system set image daemonset/kube-proxy kube-proxy=registry.site.example/kube-proxy:v$FROM
}

spoil_nodes() {
  on cp1 sed -i 's/^\( *\)- --leader-elect=true/&\n\1- --profiling=false/' /etc/kubernetes/manifests/kube-scheduler.yaml
  on w1 sh -ec 'echo "maxPods: 42" >>/var/lib/kubelet/config.yaml
    sed -i "s/ARGS=\"/&--cloud-config=\/etc\/cloud.conf /" /var/lib/kubelet/kubeadm-flags.env
    mkdir -p /tmp/deb/DEBIAN /tmp/deb/usr/bin
    cp /usr/bin/kubeadm /tmp/deb/usr/bin/
    printf "Package: kubeadm\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: lab\n" >/tmp/deb/DEBIAN/control
    dpkg-deb -Znone --build /tmp/deb /tmp/kubeadm.deb
    dpkg --install /tmp/kubeadm.deb'
  for node in cp1 w1; do on $node sh -ec 'mkdir /root/patches; echo "{}" >/root/patches/apiserver.yaml'; done
}

staged_or_changed() { for node in cp1 w1; do on $node sh -c 'sha256sum /usr/bin/kube*; ctr -n k8s.io images list --quiet'; done; }

begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up $FROM cp1 w1
carry bundle
for node in cp1 w1; do must "first contact on $node" first_contact $node; done

step "A healthy cluster"
check "plan finds nothing" plan 0 "${LAB_FLAGS[@]}"
check "its inventory gives a spec that builds" builds_from_inventory

step "The same cluster, spoilt"
must "workloads are spoilt" spoil_workloads
must "nodes are spoilt" spoil_nodes
check "plan refuses" eventually 60 plan 4 "${FAULTY_FLAGS[@]}"
check "a budget that spares no pod" finds disruption-budgets any guarded
check "a bare pod" finds bare-pods any bare
check "local storage" finds local-storage any scratch
check "an image that only one node has" finds pod-images any $ONLY_ON_W1
check "an addon's image that was set by hand" finds pinned-addons null registry.site.example/kube-proxy
check "an edited manifest" finds hand-edits cp1 profiling
check "an edited kubelet configuration" finds hand-edits w1 maxPods
check "a flag that the new kubelet has lost" finds flags-and-gates w1 cloud-config
check "a binary that dpkg owns" finds package-managed w1 kubeadm
check "a missing hook" finds paths w1 no-such-hook
check "a misnamed patch" finds paths cp1 apiserver.yaml
check "an etcd that is too old for the next" finds etcd-version any 3.5.26

step "upgrade refuses for all of them at once"
staged_or_changed >"$WORK/before"
start_installer cp1 upgrade $BUNDLE --yes --cluster "${FAULTY_FLAGS[@]}"
await_installer cp1
check "it exits 4" exited cp1 4
mapfile -t checks < <(jq -r '[.findings[].check] | unique[]' "$WORK/plan.json")
for name in "${checks[@]}"; do check "it names $name" contains "[$name]" "$WORK/cp1.log"; done
check "nothing was staged or changed" diff "$WORK/before" <(staged_or_changed)
check "each can be skipped by name" plan 0 "${FAULTY_FLAGS[@]}" "${checks[@]/#/--skip-check=}"
