#!/usr/bin/env bash
# Two disks that have no Kubernetes are baked, one with plain binaries and one with debs, and join a cluster that has
# its own image repository and no route out. Neither sees the bundle.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.32.3 HOP=1.33.4 TO=1.34.3
REPOSITORY=registry.site.example/k8s

# bake NODE FLAG...: leaves the result in WORK/NODE.json.
bake() {
  "$SEALIFT-node" stage "$WORK/bundle.sealift" --trust "$WORK/release.pub" --root "$(disk_of "$1")" --hop $HOP --worker \
    --copy-trust --output json "${@:2}" >"$WORK/$1.json"
}

# bakes CHANGED NODE FLAG...
bakes() {
  bake "${@:2}"
  equal "$1" "$(jq .changed "$WORK/$2.json")"
}

is_refused() {
  local status=0
  bake "$@" 2>"$WORK/refusal" || status=$?
  equal 4 $status
  contains pause:0.1 "$WORK/refusal"
  test ! -e "$(disk_of "$1")/usr/bin/kubelet"
}

all_pinned() {
  equal "$(jq -r '.images[]' "$WORK/$1.json" | sort)" \
    "$(on "$1" ctr -n k8s.io images list | awk '/sealift.dev\/bundle=prod/ && /pinned=pinned/ && !/^sha256:/ { print $1 }' | sort)"
}

imported_before_the_kubelet() {
  on "$1" journalctl --boot --output cat >"$WORK/$1.boot"
  equal "Finished sealift-images.service Started kubelet.service" \
    "$(grep -oE 'Finished sealift-images.service|Started kubelet.service' "$WORK/$1.boot" | sed -n 1,2p | xargs)"
}

import_is_logged() { on "$1" sh -ec "$(pages show 'machine-images.md: journalctl')" | grep 'pinned .* in containerd'; }

nothing_was_pulled() { equal 0 "$(kubectl get events -A --field-selector reason=Pulling -o json | jq '.items | length')"; }

runs_pods() {
  equal "kube-proxy workload" "$(kubectl get pods -A --field-selector "spec.nodeName=$1,status.phase=Running" -o json |
    jq -r '.items[].metadata.labels | .app // .["k8s-app"] | select(. != "kube-dns")' | sort -u | xargs)"
}

begin $FROM $HOP $TO
lab packages $FROM $HOP $TO
must "the spec locks" write_spec $FROM $TO "$(packages_section)"
must "the bundle builds" build_bundle bundle
cluster_up --image-repository $REPOSITORY --blank w1,w2 $HOP cp1 w1 w2
rm -f "$LAB_MEDIA/prod.sealift"

step "Baking"
kubectl -n kube-system get configmap kubeadm-config -o yaml >"$WORK/kubeadm-config.yaml"
check "a sandbox image that the bundle lacks is refused" is_refused w1 --sandbox-image $REPOSITORY/pause:0.1
must "w1 is baked with plain binaries" bakes true w1 --no-packages --image-repository $REPOSITORY
must "w2 is baked with debs" bakes true w2 --kubeadm-config "$WORK/kubeadm-config.yaml"
check "a second run changes nothing on w1" bakes false w1 --no-packages --image-repository $REPOSITORY
check "nor on w2" bakes false w2 --kubeadm-config "$WORK/kubeadm-config.yaml"

for node in w1 w2; do
  step "The first boot of $node"
  lab boot $node
  must "the copies of its images go" eventually 120 on $node test ! -e /var/lib/sealift/first-boot
  check "every image is pinned, under the cluster's names" all_pinned $node
  check "that came before the kubelet" eventually 30 imported_before_the_kubelet $node
  check "its log says so" import_is_logged $node
  must "it joins" lab join $node
done

step "Checking the cluster"
must "all nodes are Ready at v$HOP" eventually 180 nodes_ready $HOP
kubectl cordon cp1
must "a Deployment runs" deploy workload 4
kubectl uncordon cp1
for node in w1 w2; do check "$node runs kube-proxy and the Deployment" eventually 60 runs_pods $node; done
check "no image was pulled" nothing_was_pulled
check "the kubelet of w2 is its package's" equal "kubelet: /usr/bin/kubelet" "$(on w2 dpkg-query --search /usr/bin/kubelet)"
check "and is whole" equal "edited: " "edited: $(on w2 dpkg --verify kubeadm kubectl kubelet)"

step "Cluster API takes w1 over"
carry bundle
must "first contact on cp1" first_contact cp1
check "w1 verifies the bundle with the installer and the key that were baked" on w1 sealift-node verify $BUNDLE
kubectl annotate node w1 cluster.x-k8s.io/cluster-name=lab cluster.x-k8s.io/machine=md-0-abc
check "plan refuses" plan 4 "${LAB_FLAGS[@]}"
check "and names the Machine" finds cluster-api w1 "Machine md-0-abc"
start_upgrade cp1 --cluster
await_installer cp1
check "so does upgrade --cluster" exited cp1 4
check "for that reason" contains "[cluster-api] w1" "$WORK/cp1.log"
check "with the flag, the baked nodes pass preflight" plan 0 "${LAB_FLAGS[@]}" --skip-check cluster-api
