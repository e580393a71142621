# What the scenarios share. A scenario sources this, calls cluster_up, and makes checks; see docs/testing.md.
# A failed check is counted and the scenario goes on. Any other failure ends it.
# shellcheck shell=bash

set -euo pipefail
shopt -s inherit_errexit

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
SEALIFT=$(realpath -m "${SEALIFT_BIN:-${CARGO_TARGET_DIR:-$REPO/target}/release}")/sealift
BUNDLE=/media/prod.sealift # as the nodes see it
BUSYBOX=registry.k8s.io/busybox:1

# Where the lab is not a real machine: its kernel is the host's, and its etcd is older than 3.6 would like.
LAB_FLAGS=(--ignore-preflight-errors "SystemVerification,NumCPU" --skip-check etcd-version)

PASSED=0 FAILED=0 WORK='' REUSED='' SAMPLER=''
declare -A INSTALLERS=()

# ---- Reporting ----

step() { printf '\n[%4d s] %s\n' $SECONDS "$*"; }
die() { echo "error: $*" >&2; exit 1; }

# check DESCRIPTION COMMAND...: the command's output is shown only if it fails.
# It runs in a subshell with `set -e` in force, so any line of a function can fail it.
check() {
  local description=$1 status; shift
  set +e
  (set -e; "$@") >"$WORK/check.out" 2>&1
  status=$?
  set -e
  if ((status == 0)); then
    PASSED=$((PASSED + 1))
    echo "  ok    $description"
  else
    FAILED=$((FAILED + 1))
    echo "  FAIL  $description"
    tail -40 "$WORK/check.out" | sed 's/^/        /'
  fi
}

# must DESCRIPTION COMMAND...: a check without which there is no point in going on.
must() {
  local before=$FAILED
  check "$@"
  ((FAILED == before)) || exit 0 # clean_up sets the status
}

# equal EXPECTED FOUND. Two empty values are not equal: that is what two failed commands give.
equal() {
  [[ -n $1 && $1 == "$2" ]] && return
  printf 'expected: %s\nfound:    %s\n' "$1" "$2"
  return 1
}

# contains TEXT FILE: in any case.
contains() { grep -qiF -- "$1" "$2" || { echo "no '$1' in $2:"; cat "$2"; return 1; }; }

# eventually SECONDS COMMAND...
eventually() {
  local deadline=$((SECONDS + $1)) output; shift
  while true; do
    # Not under `if` or `until`, which would switch off `set -e` inside the command.
    set +e
    output=$(set -e; "$@" 2>&1)
    case $? in 0) set -e; return 0 ;; *) set -e ;; esac
    ((SECONDS < deadline)) || { echo "$output"; return 1; }
    sleep 2
  done
}

# ---- The cluster ----

lab() { "$REPO/tests/lab/lab" "$@"; }
on() { lab on "$@" </dev/null; }
disk_of() { echo "$LAB_DIR/cluster/$1/rootfs"; }
kubectl() { on cp1 kubectl "$@"; }

clean_up() {
  local status=$? node pid
  set +e
  trap '' INT TERM HUP PIPE
  # An end that no check accounts for is a failure too.
  ((status == 0)) || FAILED=$((FAILED + 1))
  for node in "${!INSTALLERS[@]}"; do stop_installer "$node" 2>/dev/null; done
  for pid in $(jobs -p); do kill "$pid" 2>/dev/null; done
  if ((FAILED)) && [[ -n $WORK ]]; then save_journals; fi
  if [[ -n $REUSED ]] || [[ $FAILED != 0 && -n ${LAB_KEEP:-} ]]; then
    echo "The lab is left as it is. To remove it: tests/lab/lab stop"
  else
    lab stop || FAILED=$((FAILED + 1))
    [[ -z $WORK ]] || rm -rf "$WORK"/{cache-*,extracted,*.sealift} "$LAB_MEDIA"/{prod.sealift,release.pub}
  fi
  ((FAILED == 0)) || [[ -z $WORK ]] || echo "Logs are in $WORK"
  printf '\n%d passed, %d failed\n' $PASSED $FAILED
  exit $((FAILED > 0 || PASSED == 0))
}

save_journals() {
  local node
  for node in $(lab nodes); do on "$node" journalctl --no-pager >"$WORK/$node.journal" 2>&1; done
}

# begin VERSION...: gets the lab ready with every version that the scenario will ask for, and makes WORK.
begin() {
  local settings
  [[ -x $SEALIFT && -x $SEALIFT-node ]] || die "$SEALIFT or $SEALIFT-node is missing: run 'make build'"
  REUSED=$(lab nodes)
  [[ -z $REUSED || -n ${LAB_REUSE:-} ]] || die "the lab has a cluster already: run 'tests/lab/lab down', or set LAB_REUSE=1"
  trap clean_up EXIT
  trap 'exit 130' INT TERM HUP
  step "Preparing the lab"
  lab prepare "$@"
  settings=$(lab env)
  eval "$settings"
  WORK=$LAB_DIR/work/$(basename "$0" .sh)
  rm -rf "$WORK"
  mkdir -p "$WORK"
}

# cluster_up ARGUMENT...: those of `lab up`. A cluster that was there before is never removed.
cluster_up() {
  if [[ -n $REUSED ]]; then
    step "Reusing the running cluster"
  else
    step "Starting a cluster with no route out: $*"
    lab up "$@"
  fi
}

# deploy NAME REPLICAS: a workload that may run on any node, and so survives any one drain.
deploy() {
  jq -n --arg name "$1" --argjson replicas "$2" --arg image $BUSYBOX '
    {apiVersion: "apps/v1", kind: "Deployment", metadata: {$name}, spec: {
      $replicas, selector: {matchLabels: {app: $name}},
      template: {metadata: {labels: {app: $name}}, spec: {
        terminationGracePeriodSeconds: 1,
        tolerations: [{key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule"}],
        containers: [{name: "main", $image, command: ["busybox", "sleep", "86400"]}]}}}}
  ' | lab on cp1 kubectl apply -f -
  kubectl rollout status "deployment/$1" --timeout=120s
}

# ---- The bundle ----

# The spec's `packages`, for the lab's deb and rpm nodes. More of that section may follow.
# shellcheck disable=SC2153  # `lab env` sets LAB_KEYS.
packages_section() {
  cat <<E
packages:
  systems:
    - {name: debian-13, key: $LAB_DEBIAN_KEYRING, repositories: [{url: "$LAB_DEBIAN", suite: trixie, components: [main]}]}
    - {name: rocky-9, key: $LAB_KEYS/base.asc, repositories: [{url: "$LAB_PACKAGES/base/rpm"}]}
  kubernetes: {mirror: "$LAB_PACKAGES", key: $LAB_KEYS/kubernetes.asc}
E
}

# write_spec FROM TO [LINES]: leaves sealift.yaml, sealift.lock, and the key pair release and release.pub in WORK.
write_spec() {
  cat >"$WORK/sealift.yaml" <<E
apiVersion: sealift.dev/v1
kind: Bundle
name: prod
version: "$(date +%s)"
kubernetes:
  from: $1
  to: $2
images: [$BUSYBOX]
${3:-}
E
  if [[ $LAB_BINARIES != https://dl.k8s.io/release || $LAB_REGISTRY != https://registry.k8s.io ]]; then
    printf 'sources:\n  binaries: %s\n  mirrors: {registry.k8s.io: "%s"}\n' "$LAB_BINARIES" "$LAB_REGISTRY" >>"$WORK/sealift.yaml"
  fi
  # A node that is reused still trusts the key of the run before.
  if [[ ! -f $LAB_DIR/work/release.pub ]]; then
    rm -f "$LAB_DIR/work/release"
    "$SEALIFT" keygen "$LAB_DIR/work/release"
  fi
  cp -p "$LAB_DIR"/work/release{,.pub} "$WORK/"
  XDG_CACHE_HOME=$WORK/cache-lock "$SEALIFT" lock -f "$WORK/sealift.yaml"
}

# build_bundle NAME: builds WORK/NAME.sealift from an empty cache, and leaves its peak memory in WORK/NAME.rss.
build_bundle() {
  /usr/bin/time -f %M -o "$WORK/$1.rss" \
    "$SEALIFT" build -f "$WORK/sealift.yaml" --locked --key "$WORK/release" --cache "$WORK/cache-$1" -o "$WORK/$1.sealift"
}

# carry NAME: puts the bundle and the public key where every node sees them.
carry() {
  ln -f "$WORK/$1.sealift" "$LAB_MEDIA/prod.sealift"
  cp "$WORK/release.pub" "$LAB_MEDIA/"
}

# first_contact NODE: runs the README's own lines, so that they cannot go stale.
first_contact() {
  local lines
  lines=$(awk '/<!-- first-contact -->/ { marked = 1; next }
    marked && /^ *```/ { if (inside) exit; inside = 1; next }
    inside' "$REPO/README.md")
  [[ -n $lines ]] || die "README.md has no fenced block after <!-- first-contact -->"
  # shellcheck disable=SC2016  # The node's shell expands these.
  on "$1" sh -ec 'rm -f /usr/local/bin/sealift-node
    cd "$(mktemp -d -p /root)"
    ln -s /media/prod.sealift /media/release.pub .
    exec sh -exc "$1"' sh "$lines"
  equal "$(sha256sum <"$SEALIFT-node")" "$(on "$1" sh -c 'sha256sum </usr/local/bin/sealift-node')"
}

# ---- Installers ----

# start_installer NODE ARGUMENT...: runs sealift-node in the background, with its output in WORK/NODE.log.
# It gets no KUBECONFIG, as under sudo.
start_installer() {
  local node=$1; shift
  [[ ! -f $WORK/$node.log ]] || mv --backup=numbered "$WORK/$node.log" "$WORK/$node.earlier.log"
  rm -f "$WORK/$node.status"
  : >"$WORK/$node.log"
  # shellcheck disable=SC2016  # The node's shell expands these.
  on "$node" sh -c 'echo $$ >/run/lab-installer.pid; unset KUBECONFIG; exec "$@"' sh \
    timeout --kill-after=10 "${INSTALLER_TIMEOUT:-1800}" sealift-node "$@" >>"$WORK/$node.log" 2>&1 &
  INSTALLERS[$node]=$!
}

# shellcheck disable=SC2016  # The node's shell expands this.
stop_installer() { on "$1" sh -c 'kill "$(cat /run/lab-installer.pid)"'; }

# start_upgrade NODE [FLAG...]
start_upgrade() { start_installer "$1" upgrade $BUNDLE --yes "${LAB_FLAGS[@]}" "${@:2}"; }

# await_installer NODE: leaves its exit code in WORK/NODE.status.
await_installer() {
  local status=0
  wait "${INSTALLERS[$1]}" || status=$?
  unset "INSTALLERS[$1]"
  echo $status >"$WORK/$1.status"
}

# exited NODE CODE: for `check`, after await_installer.
exited() {
  [[ $(cat "$WORK/$1.status") == "$2" ]] && return
  tail -30 "$WORK/$1.log"
  equal "exit code $2" "exit code $(cat "$WORK/$1.status")"
}

# finish_installers: each must exit 0. The first that does not ends the scenario, since the rest would wait for it.
finish_installers() {
  local node
  while ((${#INSTALLERS[@]})); do
    for node in "${!INSTALLERS[@]}"; do
      if kill -0 "${INSTALLERS[$node]}" 2>/dev/null; then continue; fi
      await_installer "$node"
      must "the installer on $node exits 0" exited "$node" 0
    done
    sleep 1
  done
}

logged() { grep -qE -- "$2" "$WORK/$1.log"; }

# power_cut NODE...
power_cut() {
  local node
  for node; do lab crash "$node"; done
  for node; do await_installer "$node"; lab boot "$node"; done
}

# roll_back NODE CODE [FLAG...]
roll_back() {
  start_installer "$1" rollback --yes "${@:3}"
  await_installer "$1"
  must "rollback ${*:3} on $1 exits $2" exited "$1" "$2"
}

# ---- Preflight ----

# finds CHECK NODE TEXT: NODE is null for a finding about the cluster, or "any".
finds() {
  jq -e --arg check "$1" --arg node "$2" --arg text "$3" '.findings[]
    | select(.check == $check and (.unchecked | not) and ($node == "any" or "\(.node)" == $node) and (.message | contains($text)))' \
    "$WORK/plan.json" || { jq .findings "$WORK/plan.json"; return 1; }
}

# plan CODE FLAG...: leaves the whole cluster's in WORK/plan.json.
plan() {
  local status=0
  on cp1 sealift-node plan $BUNDLE --cluster --output json "${@:2}" >"$WORK/plan.json" || status=$?
  equal "$1" $status || { jq .findings "$WORK/plan.json"; return 1; }
}

# ---- Version skew ----

start_sampler() {
  "$REPO/tests/cluster/skew" sample >"$WORK/skew.log" &
  SAMPLER=$!
  must "the sampler sees an API server" eventually 30 grep -q kube-apiserver "$WORK/skew.log"
}

stop_sampler() {
  check "the sampler ran to the end" kill "$SAMPLER"
  wait "$SAMPLER" || true
}

no_skew() { "$REPO/tests/cluster/skew" judge <"$WORK/skew.log"; }

# sampled NODE PROGRAM VERSION...: the sampler saw just these versions, in this order.
sampled() {
  equal "${*:3}" "$(awk -v node="$1" -v program="$2" '$2 == node && $3 == program { print $4 }' "$WORK/skew.log" | uniq | xargs)"
}

# ---- What a healthy cluster looks like; all for `check` ----

# nodes_ready VERSION: every node of the lab is Ready, schedulable, and at that version.
nodes_ready() {
  local node
  equal "$(for node in $(lab nodes); do echo "$(lab name "$node") v$1 Ready=True cordoned=false"; done | sort)" \
    "$(kubectl get nodes -o json | jq -r '.items[] | [.metadata.name, .status.nodeInfo.kubeletVersion,
      "Ready=" + (.status.conditions[] | select(.type == "Ready").status),
      "cordoned=\(.spec.unschedulable // false)"] | join(" ")' | sort)"
}

# node_is NAME VERSION [STATUS]: the status of its Ready condition, by default True.
node_is() {
  equal "v$2 ${3:-True}" \
    "$(kubectl get node "$1" -o 'jsonpath={.status.nodeInfo.kubeletVersion} {.status.conditions[?(@.type=="Ready")].status}')"
}

# system_pods_ready KUBEADM VERSION: kube-system runs the images which that kubeadm names, and all of it is Ready.
# This holds for a cluster with stacked etcd and the default imageRepository.
system_pods_ready() {
  equal "$("$1" config images list --kubernetes-version "v$2" | sed -e '\|/pause:|d' -e 's/$/ Ready=True/' | sort)" \
    "$(kubectl -n kube-system get pods -o json | jq -r '.items[]
      | "\(.spec.containers[].image) Ready=\([.status.conditions[]? | select(.type == "Ready").status][0])"' | sort -u)"
}

# debs_are NODE VERSION [EDITED]: held, whole, and as their database says.
# shellcheck disable=SC2016  # dpkg-query has ${fields} of its own.
debs_are() {
  equal "hi kubeadm $2 hi kubectl $2 hi kubelet $2" \
    "$(on "$1" dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${source:Upstream-Version}\n' kubeadm kubectl kubelet | xargs)"
  equal "kubeadm kubectl kubelet" "$(on "$1" apt-mark showhold | xargs)"
  equal "edited: ${3:-}" "edited: $(on "$1" dpkg --verify | awk '{ print $NF }' | xargs)"
  equal "audit: " "audit: $(on "$1" dpkg --audit)"
  on "$1" apt-get check
}

# deployment_ready NAME REPLICAS
deployment_ready() { equal "$2" "$(kubectl get deployment "$1" -o 'jsonpath={.status.readyReplicas}')"; }

corefile_intact() {
  equal "hosts { 198.51.100.1 hub.lab fallthrough }" \
    "$(kubectl -n kube-system get configmap coredns -o 'jsonpath={.data.Corefile}' | sed -n '/^ *hosts {/,/}/p' | xargs)"
}

# admin_credentials NODE: lists the files that hold the admin's key or the CA's.
admin_credentials() {
  local keys status=0
  keys=$(on cp1 sh -ec "sed -n 's/^ *client-key-data: //p' /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf
    sed -n 2p /etc/kubernetes/pki/ca.key")
  on "$1" grep -rlF -D skip -e "$keys" /etc /root /home /tmp /var/tmp /var/log /var/lib/kubelet /var/lib/sealift || status=$?
  ((status <= 1))
}

no_admin_credentials() {
  local found
  found=$(admin_credentials cp1)
  [[ $found == */admin.conf* ]] || die "the search does not even find admin.conf on cp1"
  found=$(admin_credentials "$1")
  [[ -z $found ]] || die "$1 has credentials in: $found"
}

# Changes whenever a kubelet, a containerd or any container starts or stops.
running_processes() {
  local node
  for node in $(lab nodes); do
    on "$node" systemctl show -p Id -p InvocationID kubelet containerd
    on "$node" ctr -n k8s.io tasks list | sort | tr -s ' '
  done
}
