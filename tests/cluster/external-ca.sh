#!/usr/bin/env bash
# Three control-plane nodes that hold no CA's key go from 1.33 to 1.34 through the etcd bridge, under writes.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/client.sh"

FROM=1.33.4 TO=1.34.3
NODES=(cp1 cp2 cp3)
export INSTALLER_TIMEOUT=3000

has_no_ca_key() { equal "found: " "found: $(on "$1" find /etc/kubernetes -name '*ca.key' ${2:+-o -name "$2"})"; }

certificates() {
  local node
  for node in "${NODES[@]}"; do on "$node" sh -c 'find /etc/kubernetes/pki -name "*.crt" | sort | xargs sha256sum'; done
}

# Prints "NODE TAG RELEASE" whenever a member answers: its manifest's tag, and what it says of itself.
watch_members() {
  local node pki release
  while true; do
    for node in "${NODES[@]}"; do
      pki=$(disk_of "$node")/etc/kubernetes/pki/etcd
      release=$(nsenter --net="$LAB_HUB" curl -fs --noproxy '*' --max-time 2 --cacert "$pki/ca.crt" \
        --cert "$pki/healthcheck-client.crt" --key "$pki/healthcheck-client.key" "https://$(lab address "$node"):2379/version") || continue
      echo "$node $(sed -n 's/.*image: .*etcd://p' "$pki/../../manifests/etcd.yaml") $(jq -r .etcdserver <<<"$release")"
    done
    sleep 2
  done
}

# All members had left the release that they began with before any manifest named 3.6.
bridged_first() {
  equal "${NODES[*]}" "$(awk '$2 ~ /^3\.6/ { exit } !($1 in first) { first[$1] = $3 } $3 != first[$1] && index($2, $3) == 1 { print $1 }' \
    "$WORK/members.log" | sort -u | xargs)"
}

begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
check "with the newest etcd 3.5 as the bridge" grep -E "3\.5.?: registry.k8s.io/etcd:v?3\.5\.[3-9][0-9]" "$WORK/sealift.lock"
must "the bundle builds" build_bundle prod
cluster_up --load-balancer --external-ca $FROM "${NODES[@]}"
must "the first node has no CA's key" has_no_ca_key cp1
must "and one that joined has no super-admin.conf either" has_no_ca_key cp2 super-admin.conf
kubectl create namespace writes
carry prod
for node in "${NODES[@]}"; do must "first contact on $node" first_contact "$node"; done
certificates >"$WORK/certificates.before"

step "Planning"
must "preflight finds nothing" plan 0 "${LAB_FLAGS[@]}"
check "and the plan has the bridge for every member" \
  equal "${NODES[*]}" "$(jq -r '.plan.phases[].tasks[] | select(.steps[0].name == "etcdBridge").node' "$WORK/plan.json" | xargs)"
check "no manifest counts as edited" on cp2 sealift-node config diff --cluster

step "Upgrading from a node that joined; the log is $WORK/cp2.log"
borrow_credentials
write_forever >"$WORK/writes.log" &
WRITER=$!
watch_members >"$WORK/members.log" 2>/dev/null &
WATCHER=$!
must "the client can write" eventually 30 test -s "$WORK/writes.log"
BEGAN=$SECONDS
start_upgrade cp2 --cluster
finish_installers
ENDED=$SECONDS

step "Checking the cluster"
check "all nodes are Ready at v$TO" nodes_ready $TO
check "every kube-system pod is Ready on its new image" system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $TO
check "the writer and the watcher ran to the end" kill $WRITER $WATCHER
wait $WRITER $WATCHER || true
check "every member really ran the bridge before any entered 3.6" bridged_first
check "$(wc -l <"$WORK/writes.log") writes were acknowledged, throughout" sampled_throughout "$WORK/writes.log"
check "none of them is lost" no_write_lost
check "and no other was tried and failed" no_write_failed
certificates >"$WORK/certificates.after"
check "the site's certificates are untouched" diff "$WORK/certificates.before" "$WORK/certificates.after"
check "no manifest counts as edited" on cp2 sealift-node config diff --cluster
