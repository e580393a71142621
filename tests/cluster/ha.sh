#!/usr/bin/env bash
# Three control-plane nodes behind a load balancer and two workers go through a hop by one command on cp1, under load.
# Then they go back.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
source "$(dirname "$0")/lib/client.sh"

FROM=1.33.4 TO=1.34.3
NODES=(cp1 cp2 cp3 w1 w2)
BUNDLE=/root/prod.sealift # on cp1 alone
FLAGS=(--cluster --trust /root/release.pub --pre-hook /etc/lab-hooks/pre --post-hook /etc/lab-hooks/post "${LAB_FLAGS[@]}")
export INSTALLER_TIMEOUT=3000

# put NODE PATH MODE <CONTENT
# shellcheck disable=SC2016  # The node's shell expands these.
put() { lab on "$1" sh -ec 'mkdir -p "${1%/*}"; cat >"$1"; chmod "$2" "$1"' sh "$2" "$3"; }

furnish() {
  local node hook
  rm -f "$LAB_MEDIA/prod.sealift"
  put cp1 $BUNDLE 600 <"$WORK/prod.sealift"
  put cp1 /root/release.pub 644 <"$WORK/release.pub"
  put cp1 /usr/local/bin/sealift-node 755 <"$SEALIFT-node"
  for node in "${NODES[@]}"; do
    on "$node" rm -f /var/log/lab-hooks
    for hook in pre post; do
      # shellcheck disable=SC2016  # The hook expands these.
      printf '#!/bin/sh\necho "%s $SEALIFT_NODE $(kubelet --version)" >>/var/log/lab-hooks\n' $hook |
        put "$node" /etc/lab-hooks/$hook 755
    done
  done
}

# A new pod takes 5 s to become ready, so that a moment without any cannot fall between two samples.
deploy_with_budget() {
  deploy workload 2
  kubectl patch deployment workload --patch "$(jq -nc --arg image $BUSYBOX \
    '{spec: {template: {spec: {initContainers: [{name: "slow", $image, command: ["busybox", "sleep", "5"]}]}}}}')"
  kubectl rollout status deployment/workload --timeout=180s
  kubectl create poddisruptionbudget workload --selector app=workload --min-available 1
  kubectl create namespace writes
}

# Prints "SECONDS READY" for each answer. A pod that is being evicted is not Running in this table.
count_ready_forever() {
  local table ready='"1/1","Running"' rest
  while true; do
    if table=$(api '/api/v1/namespaces/default/pods?labelSelector=app%3Dworkload&includeObject=None&pretty=false' \
      -H 'Accept: application/json;as=Table;g=meta.k8s.io;v=v1'); then
      rest=${table//"$ready"/}
      echo "$SECONDS $(((${#table} - ${#rest}) / ${#ready}))"
    fi
    sleep 1
  done
}

# One would mean that the sampler saw an eviction, and none that the budget was broken.
fewest_ready_pods() { equal "$1" "$(cut -d' ' -f2 "$WORK/ready.log" | sort -n | head -1)"; }

# ---- Observations ----

on_disk() {
  local node
  for node in "${NODES[@]}"; do
    echo "== $node"
    on "$node" sh -ec 'find /etc /root /opt /usr/local /usr/bin /var/tmp /var/lib/kubelet/*.* -xdev \
        \( -type d -printf "%p\n" -o -printf "%p %s %T@\n" \)
      find /run /var/lib /var/log -maxdepth 1 -name "*sealift*" -exec find {} +
      ctr -n k8s.io images list --quiet' | sort
  done
}

in_cluster() {
  kubectl get configmaps,secrets,roles,rolebindings,clusterroles,clusterrolebindings,jobs --all-namespaces \
    -o 'custom-columns=NAME:metadata.name,VERSION:metadata.resourceVersion'
  kubectl get nodes,deployments,daemonsets --all-namespaces -o json |
    jq -c '.items[] | [.metadata.name, .metadata.labels, .metadata.annotations, .spec]'
  kubectl get leases,pods --all-namespaces -o name
  events
}

events() { kubectl get events --field-selector source=sealift -o json | jq -r '.items[] | "\(.involvedObject.name) \(.reason)"'; }

kubelet_servers() {
  local node
  for node in "${NODES[@]}"; do echo "$node $(on "$node" grep -m1 server: /etc/kubernetes/kubelet.conf)"; done
}

# Changes if an installer's unit ends or starts again.
invocations() {
  local node
  for node in "${NODES[@]}"; do
    on "$node" systemctl is-active sealift-upgrade
    on "$node" systemctl show -p InvocationID sealift-upgrade
  done
}

# shown SECONDS TEXT [FILE]: the attached command prints it, or FILE gets it, and that command does not end first.
shown() {
  local deadline=$((SECONDS + $1)) file=${3:-$WORK/cp1.log}
  until grep -qsF -- "$2" "$file"; do
    if ((SECONDS >= deadline)) || ! kill -0 "${INSTALLERS[cp1]}"; then contains "$2" "$file"; return; fi
    sleep 1
  done
}

# Its output goes only to the log of the node that runs it.
kubeadm_is_at_work() {
  local node
  shown 600 ": kubeadm upgrade apply v$TO"
  for node in cp1 cp2 cp3; do
    if grep -qF "] $(lab name $node): kubeadm upgrade apply" "$WORK/cp1.log"; then
      shown 600 "| [upgrade" "$(log_of $node)"
      return
    fi
  done
  die "$WORK/cp1.log names no control-plane node for that step"
}

just_two_pods() { equal 2 "$(kubectl get pods -l app=workload -o name | wc -l)"; }

plan_covers_every_node() {
  on cp1 env -u KUBECONFIG sealift-node plan $BUNDLE "${FLAGS[@]}" --output json | tee "$WORK/plan.json"
  equal "5 [] []" "$(jq -r '"\(.plan.phases[0].tasks | length) \(.findings) \(.uncheckedNodes)"' "$WORK/plan.json")"
}

status_shows_pause() {
  equal "$(lab name cp1) true 5" \
    "$(on cp1 sealift-node status --output json | jq -r '.cluster | "\(.conductor) \(.paused) \(.nodes | length)"')"
}

orders() { kubectl get nodes -o json | jq -c '[.items[].metadata.annotations["sealift.dev/order"]]'; }

nothing_starts() {
  local before
  before=$(orders)
  sleep 15
  equal "$before" "$(orders)"
}

# The pause is announced while nodes still stage.
all_idle() {
  equal '["waiting for its turn"]' "$(on cp1 sealift-node status --output json | jq -c '[.cluster.nodes[].activity] | unique')"
}

hooks_ran_once() {
  local name
  name=$(lab name "$1")
  equal "pre $name Kubernetes v$FROM"$'\n'"post $name Kubernetes v$TO" "$(on "$1" cat /var/log/lab-hooks)"
}

every_node_has_events() {
  local node
  equal "$(for node in "${NODES[@]}"; do echo "$(lab name "$node") UpgradeStepDone"; done | sort)" "$(events | sort -u)"
}

no_copies() {
  local found
  found=$(on "$1" find /usr/local /opt /var/lib /run -maxdepth 2 '(' -name 'copies-*' -o -name sealift-upgrade ')')
  [[ -z $found ]] || die "left behind: $found"
}

report_holds_no_key() {
  local keys
  on cp1 sealift-node status --report /root/report.tar
  equal 600 "$(on cp1 stat -c %a /root/report.tar)"
  on cp1 tar -xOf /root/report.tar >"$WORK/report.txt"
  contains "kube-apiserver:v$TO" "$WORK/report.txt"
  contains "$(lab name w2)" "$WORK/report.txt"
  keys=$(on cp1 sh -ec "sed -n 's/^ *client-key-data: \(.\{120\}\).*/\1/p' /etc/kubernetes/*.conf
    find /etc/kubernetes/pki /var/lib/kubelet/pki -type f -exec sed -sn '/BEGIN.*PRIVATE KEY/{n;p}' {} +")
  [[ $(wc -l <<<"$keys") -ge 10 ]] || die "the node's keys were not found, so the search would prove nothing"
  equal 0 "$(grep -cF -e "$keys" -e 'PRIVATE KEY-----' "$WORK/report.txt" || true)"
}

node_versions() {
  local node
  for node in "${NODES[@]}"; do node_is "$(lab name "$node")" "$1"; done
}

kept_only_early_writes() {
  kubectl -n writes get configmap "$(head -1 "$WORK/writes.log" | cut -d' ' -f2)"
  equal none "none$(kubectl -n writes get configmap --ignore-not-found -o name "$(tail -1 "$WORK/writes.log" | cut -d' ' -f2)")"
}

begin $FROM $TO

step "Building the bundle"
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle prod

cluster_up --load-balancer --unlike-names $FROM "${NODES[@]}"
must "the nodes are Ready at v$FROM" nodes_ready $FROM
must "cp1 alone gets the bundle, the key and the installer" furnish
must "w2 is cordoned" kubectl cordon "$(lab name w2)"
must "a Deployment with a budget runs" deploy_with_budget
kubelet_servers >"$WORK/servers.before"

step "Planning"
must "the replaced pods are gone" eventually 60 just_two_pods
on_disk >"$WORK/disk.before"
in_cluster >"$WORK/cluster.before"
must "plan --cluster checks all five nodes, and finds nothing" plan_covers_every_node
on_disk >"$WORK/disk.after"
in_cluster >"$WORK/cluster.after"
check "it changed nothing on any disk" diff "$WORK/disk.before" "$WORK/disk.after"
check "nor in the cluster" diff "$WORK/cluster.before" "$WORK/cluster.after"

step "Upgrading; the log is $WORK/cp1.log"
borrow_credentials
write_forever >"$WORK/writes.log" &
WRITER=$!
count_ready_forever >"$WORK/ready.log" &
COUNTER=$!
start_sampler
must "the client can write" eventually 30 test -s "$WORK/writes.log"
must "and sees two ready pods" eventually 30 grep -q ' 2$' "$WORK/ready.log"
BEGAN=$SECONDS
start_installer cp1 upgrade $BUNDLE --yes "${FLAGS[@]}"
must "preflight passes on every node" shown 600 "preflight has passed on every node"
invocations >"$WORK/units.before"

step "Pausing"
must "pause succeeds" on cp1 sealift-node pause
must "the leader holds still" shown 900 "paused: no further node starts"
check "the nodes finish what they have begun" eventually 600 all_idle
check "status shows the pause, and that cp1 is the leader" status_shows_pause
check "no step starts" nothing_starts
must "resume succeeds" on cp1 sealift-node resume

step "Killing the attached command, and reattaching"
must "kubeadm is at work on the first control-plane node" kubeadm_is_at_work
stop_installer cp1
await_installer cp1
check "the command was killed" test "$(cat "$WORK/cp1.status")" -gt 5
sleep 5
start_installer cp1 upgrade $BUNDLE --yes "${FLAGS[@]}"
must "the same command reattaches" shown 300 "reattaching"
must "and goes on watching" shown 600 "Ctrl-C stops nothing"
invocations >"$WORK/units.after"
check "no installer was stopped or started again" diff "$WORK/units.before" "$WORK/units.after"
finish_installers
ENDED=$SECONDS
check "it says that the cluster is done" contains "Done: the cluster is at v$TO" "$WORK/cp1.log"
check "it showed the workers' progress" contains "$(lab name w1): swap the kubelet" "$WORK/cp1.log"

step "Checking the cluster"
check "w2 is still cordoned" equal true "$(kubectl get node "$(lab name w2)" -o 'jsonpath={.spec.unschedulable}')"
kubectl uncordon "$(lab name w2)" >/dev/null
check "all nodes are Ready at v$TO, and no other is cordoned" nodes_ready $TO
check "every kube-system pod is Ready on its new image" system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $TO
check "the Corefile's hosts block is intact" corefile_intact
kubelet_servers >"$WORK/servers.after"
check "every kubelet.conf keeps its server" diff "$WORK/servers.before" "$WORK/servers.after"
check "every node has Events, and none of a failure" every_node_has_events
for node in "${NODES[@]}"; do
  check "the hooks ran once on $node, around its swap" hooks_ran_once "$node"
  check "no copy is left on $node" no_copies "$node"
done
check "w1 has no admin credentials" no_admin_credentials w1
check "the support report holds no private key" report_holds_no_key

step "What the client saw"
check "the writer ran to the end" kill $WRITER
check "the pod sampler ran to the end" kill $COUNTER
wait $WRITER $COUNTER || true
check "$(wc -l <"$WORK/writes.log") writes were acknowledged, throughout" sampled_throughout "$WORK/writes.log"
check "none of them is lost" no_write_lost
check "and no other was tried and failed" no_write_failed
check "ready pods were counted $(wc -l <"$WORK/ready.log") times, throughout" sampled_throughout "$WORK/ready.log"
check "evictions left one ready pod, and never none" fewest_ready_pods 1

step "Version skew"
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
for node in "${NODES[@]}"; do
  check "the sampler saw both kubelets of $node" sampled "$node" kubelet $FROM $TO
  [[ $node != cp* ]] || check "and both API servers" sampled "$node" kube-apiserver $FROM $TO
done

step "Rolling all of it back"
start_installer cp1 rollback --yes
await_installer cp1
check "one member alone is refused" exited cp1 4
start_installer cp1 rollback --yes --cluster
finish_installers
check "all nodes are Ready at v$FROM" node_versions $FROM
check "every kube-system pod is Ready on its old image, and etcd on the bridge" \
  eventually 120 system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $FROM "$(locked_etcd_bridge)"
check "writes from before the snapshot are there, and later ones are gone" kept_only_early_writes
check "the cluster takes writes again" kubectl -n writes create configmap after
