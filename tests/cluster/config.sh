#!/usr/bin/env bash
# A declared configuration is applied, undone when it is bad, added to from hand edits, and kept by an upgrade.
# usage: config.sh [PART...]   With LAB_REUSE=1, parts can run one by one, in their order.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
PARTS=(declared refused undone cut_off adopted rejoined upgraded bundled rolled_back)
NODES=(cp1 w1 w2)
FILE=/root/cluster.yaml
MANIFESTS=/etc/kubernetes/manifests
AUDIT_LOG=/var/log/kubernetes/audit.log

document() {
  cat <<E
apiVersion: sealift.dev/v1
kind: Configuration
apiServer:
  flags:
    audit-log-path: $AUDIT_LOG
    audit-policy-file: /etc/kubernetes/audit.yaml
    enable-admission-plugins: NodeRestriction,DenyServiceExternalIPs
    ${1:-}
  volumes:
    - {name: audit-log, hostPath: ${AUDIT_LOG%/*}, pathType: DirectoryOrCreate}
    - {name: audit-policy, hostPath: /etc/kubernetes/audit.yaml, pathType: File, readOnly: true}
groups:
  - {name: big, labels: {pool: big}, kubelet: {maxPods: 200}}
  - {name: small, labels: {pool: small}, kubelet: {maxPods: 30}}
${2:-}
E
}

# put NODE PATH: from standard input.
put() { lab on "$1" tee "$2" >/dev/null; }

# config NODE CODE ARGUMENT...: leaves the output in WORK/NODE.log.
config() {
  start_installer "$1" config "${@:3}"
  await_installer "$1"
  must "config ${*:3} on $1 exits $2" exited "$1" "$2"
}

said() { contains "$1" "$WORK/cp1.log"; }
stored() { on cp1 sealift-node config show; }
store() { jq -Rs '{data: {"configuration.yaml": .}}' | put cp1 /root/patch.json; kubectl -n kube-system patch configmap sealift-config --patch-file /root/patch.json; }
max_pods() { equal "$*" "$(kubectl get nodes "${NODES[@]}" -o 'jsonpath={.items[*].status.capacity.pods}')"; }
has_flag() { kubectl -n kube-system get pod "$1-cp1" -o json | jq -e --arg flag "$2" '.spec.containers[0].command | index($flag)'; }
pod_uid() { kubectl -n kube-system get pod "$1-cp1" -o 'jsonpath={.metadata.uid}{"\n"}'; }
kubelet_run() { on "$1" systemctl show -p InvocationID kubelet; }
undeclared() { pod_uid etcd; pod_uid kube-scheduler; pod_uid kube-controller-manager; }
files() { on cp1 sh -c "sha256sum $MANIFESTS/* /var/lib/kubelet/config.yaml"; }

audits() {
  local name=probe-$RANDOM$RANDOM
  kubectl create configmap "$name"
  eventually 20 on cp1 grep -q "$name" $AUDIT_LOG
}

declared() {
  step "Two groups of workers, and an audit log"
  kubectl label --overwrite node w1 pool=big
  kubectl label --overwrite node w2 pool=small
  printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]\n' | put cp1 /etc/kubernetes/audit.yaml
  config cp1 0 diff --cluster
  undeclared >"$WORK/undeclared"
  document | put cp1 $FILE
  config cp1 0 apply $FILE --yes --cluster
  check "each group has its maxPods" eventually 30 max_pods 110 200 30
  check "the API server writes its audit log on the node" audits
  check "kubeadm's own flag is replaced, not repeated" equal 1 "$(on cp1 grep -c enable-admission-plugins $MANIFESTS/kube-apiserver.yaml)"
  check "no other pod was replaced" diff "$WORK/undeclared" <(undeclared)
  config w1 0 diff
}

refused() {
  step "What the installed version does not know"
  files >"$WORK/files"
  document 'no-such-flag: 1' 'nodes: {cp1: {etcd: {flags: {snapshot-count: many}}}, w2: {kubelet: {maxPodz: 1}}, w1: {kubelet: {imageGCLowThresholdPercent: 101}}}' | put cp1 /root/bad.yaml
  config cp1 4 apply /root/bad.yaml --yes --cluster
  check "it names the flag" said "unknown flag: --no-such-flag"
  check "the one of etcd" said "rejects its flags: --snapshot-count"
  check "the field" said "no field maxPodz"
  check "and the value" said imageGCLowThresholdPercent
  check "nothing changed" diff "$WORK/files" <(files)
}

undone() {
  step "A flag that takes the only API server down"
  files >"$WORK/files"
  stored >"$WORK/stored"
  document 'authorization-mode: Nonsense' | put cp1 /root/bad.yaml
  config cp1 1 apply /root/bad.yaml --yes --cluster
  check "it quotes the API server" said "is not a valid mode"
  check "and has not waited for a timeout" said "crashes again and again"
  check "and says that the change is undone" said "undone on this node"
  check "the files are as they were" diff "$WORK/files" <(files)
  check "the API server answers" audits
  check "the stored document is as it was" diff "$WORK/stored" <(stored)
}

cut_off() {
  local node
  step "The same flag, and a power cut"
  files >"$WORK/files"
  for node in "${NODES[@]}"; do
    document 'authorization-mode: Nonsense' | put "$node" /root/bad.yaml
    start_installer "$node" config apply /root/bad.yaml --yes
  done
  must "the manifest has the flag" eventually 180 on cp1 grep -q Nonsense $MANIFESTS/kube-apiserver.yaml
  power_cut cp1
  for node in w1 w2; do stop_installer $node; await_installer $node; done
  check "the files are back, with no command" eventually 30 eval "files | diff $WORK/files -"
  must "the API server answers" eventually 180 audits
}

adopted() {
  step "Hand edits, a deprecated flag and a directory of patches"
  on cp1 sed -i 's/^\( *\)- --leader-elect=true/&\n\1- --profiling=false/; s/cpu: 100m/cpu: 90m/' $MANIFESTS/kube-scheduler.yaml
  on w1 sh -ec 'printf "podPidsLimit: 4000\nproviderID: lab://w1\n" >>/var/lib/kubelet/config.yaml
    sed -i "s/ARGS=\"/&--container-log-max-files=7 /" /var/lib/kubelet/kubeadm-flags.env'
  on w2 sh -c 'echo "registryBurst: 22" >>/var/lib/kubelet/config.yaml'
  config cp1 4 diff --cluster
  check "diff shows the control plane's edit" said "[--profiling]: false"
  check "and the worker's" said "podPidsLimit: 4000"
  config cp1 4 apply $FILE --dry-run
  check "apply would not erase them" said "config adopt"

  for node in "${NODES[@]}"; do on "$node" mkdir -p /root/patches; done
  put w1 /root/patches/kubelet.yaml <<<'eventBurst: 77'
  config cp1 4 adopt --cluster --patches /root/patches
  check "a misnamed patch is named" said kubelet.yaml
  on w1 mv /root/patches/kubelet{,configuration}.yaml
  must "adopt writes a document" on cp1 sh -c "sealift-node config adopt --cluster --patches /root/patches >/root/new.yaml && mv /root/new.yaml $FILE"
  on cp1 cat $FILE | tee "$WORK/adopted.yaml"
  check "it has what only w2 has" contains "registryBurst: 22" "$WORK/adopted.yaml"
  check "the provider ID is not in it" equal 0 "$(grep -c providerID "$WORK/adopted.yaml")"
  eventually 120 has_flag kube-scheduler --profiling=false
  files | grep $MANIFESTS >"$WORK/files"
  config cp1 0 apply $FILE --yes --cluster --max-unavailable 2
  check "no manifest had to change" diff "$WORK/files" <(files | grep $MANIFESTS)
  check "the deprecated flag is gone" equal 0 "$(on w1 grep -c container-log /var/lib/kubelet/kubeadm-flags.env)"
  check "w1 has all its settings" w1_has_its_settings
  config cp1 0 diff --cluster
}

w1_has_its_settings() {
  equal "4000 7 77 lab://w1" "$(kubectl get --raw /api/v1/nodes/w1/proxy/configz |
    jq -r '.kubeletconfig | "\(.podPidsLimit) \(.containerLogMaxFiles) \(.eventBurst) \(.providerID)"')"
}

rejoined() {
  local join
  step "w2 is replaced by a machine of the same name"
  join=$(on cp1 kubeadm token create --print-join-command)
  on w2 kubeadm reset --force >/dev/null 2>&1
  kubectl delete node w2
  must "it joins" on w2 sh -c "$join --ignore-preflight-errors=SystemVerification"
  kubectl label node w2 pool=small
  kubectl wait --for=condition=Ready node/w2 --timeout=120s
  config w2 4 diff
  check "it lacks its group's setting" contains "+ maxPods: 30" "$WORK/w2.log"
  check "and does not get the old machine's" equal 0 "$(grep -c registryBurst "$WORK/w2.log")"

  config w2 0 patches /root/by-hand
  check "kubeadm run by hand would give it" on w2 grep -r '"maxPods": 30' /root/by-hand

  step "The ConfigMap's word is not enough for what could run code"
  stored >"$WORK/stored"
  sed 's/^\( *\)maxPods: 30/&\n\1volumePluginDir: \/opt\/plugins/' "$WORK/stored" | store
  start_installer w2 plan $BUNDLE "${LAB_FLAGS[@]}"
  await_installer w2
  check "an upgrade would refuse" exited w2 4
  check "and name the setting" contains "could run code: kubelet.volumePluginDir" "$WORK/w2.log"
  config w2 4 adopt
  store <"$WORK/stored"

  step "One node drops its drift"
  on w1 sh -c 'echo "podsPerCore: 500" >>/var/lib/kubelet/config.yaml'
  put w1 $FILE <"$WORK/stored"
  config w1 0 apply $FILE --this-node --yes --skip-check hand-edits
  check "the edit is gone" equal 0 "$(on w1 grep -c podsPerCore /var/lib/kubelet/config.yaml)"
}

upgraded() {
  step "A minor upgrade, by a bundle that says nothing of the configuration"
  start_installer cp1 upgrade $BUNDLE --yes --cluster --max-unavailable 2 "${LAB_FLAGS[@]}"
  finish_installers
  check "all nodes are Ready at v$TO" nodes_ready $TO
  check "each group has its maxPods, also the machine that joined later" max_pods 110 200 30
  check "the API server writes its audit log" audits
  check "the adopted flag is there" has_flag kube-scheduler --profiling=false
  check "w1 has all its settings" w1_has_its_settings
  config cp1 0 diff --cluster
}

bundled() {
  step "A bundle of the same Kubernetes version, whose configuration drops a setting"
  stored | tee "$WORK/stored" | sed '/maxPods: 200/d' >"$WORK/cluster.yaml"
  must "its spec locks" write_spec $FROM $TO "cluster: cluster.yaml"
  must "it builds" build_bundle bundle
  ln -f "$WORK/bundle.sealift" "$LAB_MEDIA/configured.sealift"
  check "plan shows the change" eval "on cp1 sealift-node plan /media/configured.sealift ${LAB_FLAGS[*]} | grep -e '- groups.big..kubelet.maxPods: 200'"
  kubelet_run w2 >"$WORK/w2.run"
  start_installer cp1 upgrade /media/configured.sealift --yes --cluster "${LAB_FLAGS[@]}"
  finish_installers
  rm "$LAB_MEDIA/configured.sealift"
  check "the default is back" eventually 30 max_pods 110 110 30
  check "the other worker's kubelet was left alone" diff "$WORK/w2.run" <(kubelet_run w2)
  check "the cluster stores the bundle's document" equal "maxPods: 30" "$(stored | grep maxPods | xargs)"
}

rolled_back() {
  step "Rolling the hop back"
  roll_back cp1 0 --cluster
  check "the settings are those from before the hop" eventually 60 max_pods 110 200 110
  check "so is the stored document" equal 1 "$(stored | grep -c 'maxPods: 200')"
  stored | put w2 $FILE
  config w2 0 apply $FILE --this-node --yes
  config cp1 0 diff --cluster
}

(($#)) || set -- "${PARTS[@]}"
for part; do [[ " ${PARTS[*]} " == *" $part "* ]] || die "'$part' is none of ${PARTS[*]}"; done

begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up $FROM "${NODES[@]}"
carry bundle
for node in "${NODES[@]}"; do must "first contact on $node" first_contact "$node"; done
for part; do "$part"; done
