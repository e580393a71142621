#!/usr/bin/env bash
# One hop, under writes, meets twenty power cuts that lose the page cache. After each, the same command is run again,
# once, and must carry on: past the moment of the next cut, and after the last to a healthy cluster.
# usage: power-cuts.sh [SEED [CUTS]]
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/client.sh"

FROM=1.33.4 TO=1.34.3
SEED=${1:-1} CUTS=${2:-20}

# The moments of a hop, in order: the node, the milliseconds by which a cut may follow, and a condition that stays true.
mapfile -t MOMENTS <<E
cp1 2000 said importing
w1  2000 said importing
cp1 1500 begun snapshot
cp1 2000 begun etcdBridge
cp1 8000 holds /etc/kubernetes/manifests/etcd.yaml etcd:3.5.30 etcd:3.6
cp1 1500 begun upgradeApply
cp1 4000 replaced /usr/bin/kubeadm
cp1 100  replaced /etc/kubernetes/pki/etcd/server.key
cp1 300  holds /etc/kubernetes/manifests/etcd.yaml etcd:3.6
cp1 100  replaced /etc/kubernetes/pki/apiserver.key
cp1 9000 holds /etc/kubernetes/manifests/kube-apiserver.yaml $TO
cp1 300  holds /etc/kubernetes/manifests/kube-controller-manager.yaml $TO
cp1 5000 holds /etc/kubernetes/manifests/kube-scheduler.yaml $TO
cp1 100  replaced /var/lib/kubelet/config.yaml
cp1 6000 begun kubeadmAddons
cp1 3000 begun prepare
cp1 500  begun kubelet
cp1 3000 replaced /usr/bin/kubelet
w1  800  begun upgradeNode
w1  100  replaced /var/lib/kubelet/config.yaml
w1  6000 begun prepare
w1  500  begun kubelet
w1  3000 replaced /usr/bin/kubelet
E

# ---- Conditions. Each takes the node first, and looks at its disk from the host. ----

said() { grep -qs -- "$2" "$WORK/$1".*log*; }
begun() { grep -qs "\"name\": \"$2\"" "$(disk_of "$1")/var/lib/sealift/journal.json"; }
holds() { grep -qsF -e "$3" -e "${4:-$3}" "$(disk_of "$1")$2"; }
replaced() { [[ $(disk_of "$1")$2 -nt $WORK/before ]]; }

steps_begun() { cat {"$(disk_of cp1)","$(disk_of w1)"}/var/lib/sealift/journal.json 2>/dev/null | grep -c '"started"' || true; }

# draw BELOW: sets DRAWN. Bash's own $RANDOM differs between its versions.
draw() {
  SEED=$(((SEED * 1103515245 + 12345) % 2147483648))
  DRAWN=$((SEED / 65536 % $1))
}

# An installer that has failed or refused fails the scenario. It is started again a few times, so that a run shows more than one fault.
none_gave_up() {
  local node
  for node in "${!INSTALLERS[@]}"; do
    if kill -0 "${INSTALLERS[$node]}" 2>/dev/null; then continue; fi
    await_installer "$node"
    [[ $(<"$WORK/$node.status") != 0 ]] || continue
    check "the installer on $node carries on" exited "$node" 0
    ((FAILED < 12)) || exit
    start_upgrade "$node"
  done
}

# await_moment STEPS NODE CONDITION...: and until more steps have begun than those STEPS that had at the last cut.
await_moment() {
  until "$3" "$2" "${@:4}" && (($(steps_begun) > $1)); do
    none_gave_up
    ((${#INSTALLERS[@]})) || die "the upgrade ended before this moment: ${*:2}"
    sleep 0.1
  done
}

# The step that the node had begun and not ended, if any.
unfinished() { jq -r '.history[-1] | select(. and .ended == null) | .step.name' "$(disk_of "$1")/var/lib/sealift/journal.json"; }

# cut_and_rerun NODE...
cut_and_rerun() {
  local node
  power_cut "$@"
  for node; do
    unfinished "$node" >>"$WORK/hit" 2>/dev/null || true
    start_upgrade "$node"
  done
}

# A file that nobody synced shows that the cuts are real ones.
loses_unsynced_data() {
  on w1 sh -ec 'echo kept >/root/synced; echo lost >/root/unsynced; sync /root/synced'
  lab crash w1
  lab boot w1
  equal kept "$(on w1 cat /root/synced /root/unsynced)"
}

hit_each() {
  local name
  for name; do contains "$name" "$WORK/hit"; done
}

wrote_throughout() { (($(wc -l <"$WORK/writes.log") >= 5 * CUTS)); }

[[ $SEED =~ ^[0-9]{1,9}$ && $CUTS =~ ^[1-9][0-9]*$ && $CUTS -le ${#MOMENTS[@]} ]] ||
  die "usage: power-cuts.sh [SEED [CUTS]], with 1 to ${#MOMENTS[@]} cuts"
begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up $FROM cp1 w1
must "a cut loses what was not synced" loses_unsynced_data
must "a Deployment runs" deploy workload 2
must "there is a namespace for the writes" kubectl create namespace writes
carry bundle
for node in cp1 w1; do must "first contact on $node" first_contact $node; done
LOAD_BALANCER=https://$(lab address cp1):6443 # there is only one API server
borrow_credentials
write_forever >"$WORK/writes.log" &
WRITER=$!
start_sampler
touch "$WORK/before" "$WORK/hit"

step "$CUTS power cuts, from seed $SEED"
for node in w1 cp1; do start_upgrade $node; done
made=0 steps=0
for index in "${!MOMENTS[@]}"; do
  read -r node spread condition <<<"${MOMENTS[index]}"
  # Every choice of CUTS moments is as likely as any other.
  draw $((${#MOMENTS[@]} - index))
  ((DRAWN < CUTS - made)) || continue
  draw 4
  victims=("$node")
  ((DRAWN)) || victims=(cp1 w1)
  draw "$spread"
  # shellcheck disable=SC2086  # The condition is a command with its arguments.
  await_moment $steps "$node" $condition
  sleep "${DRAWN}e-3"
  none_gave_up
  made=$((made + 1))
  step "Cut $made, of ${victims[*]}, $DRAWN ms after $node has: $condition"
  cut_and_rerun "${victims[@]}"
  steps=$(steps_begun)
done
while ((${#INSTALLERS[@]})); do
  none_gave_up
  sleep 1
done
kill $WRITER
wait $WRITER || true

step "Checking the cluster"
echo "The cuts hit these steps:$(sort "$WORK/hit" | uniq -c | xargs printf ' %s')"
((CUTS < 20)) || check "they hit kubeadm on both nodes, and a kubelet's swap" hit_each upgradeApply upgradeNode kubelet
check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
check "every kube-system pod is Ready on its new image" system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $TO
check "the Corefile's hosts block is intact" corefile_intact
check "the Deployment still runs" eventually 90 deployment_ready workload 2
check "the API server acknowledged $(wc -l <"$WORK/writes.log") writes" wrote_throughout
check "none of them is lost" no_write_lost
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
