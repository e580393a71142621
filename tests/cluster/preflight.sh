#!/usr/bin/env bash
# A healthy cluster has no finding. One with many faults gets them all in one refusal, each with its true cause, and
# stays as it was. What is only unusual, such as a site's proxy or a Windows worker, is upgraded.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
ONLY_ON_W1=registry.site.example/app:1
FAULTY_FLAGS=(--pre-hook /etc/no-such-hook --patches /root/patches)
MANIFESTS=/etc/kubernetes/manifests
KUBELET_FLAGS=/var/lib/kubelet/kubeadm-flags.env
DEAD_PROXY=http://127.0.0.1:3128
ETCD_TLS=(--cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/peer.crt --key /etc/kubernetes/pki/etcd/peer.key)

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

# says CODE TEXT COMMAND...: runs it on cp1, and leaves its output in WORK/said.
says() {
  local status=0
  on cp1 "${@:3}" >"$WORK/said" 2>&1 || status=$?
  contains "$2" "$WORK/said"
  equal "$1" $status || { cat "$WORK/said"; return 1; }
}

# edit_config_map NAME KEY SED-SCRIPT
edit_config_map() {
  kubectl -n kube-system get configmap "$1" -o json >"$WORK/map.json"
  jq --arg key "$2" --arg text "$(jq -r --arg key "$2" '.data[$key]' "$WORK/map.json" | sed "$3")" '.data[$key] = $text' "$WORK/map.json" |
    lab on cp1 kubectl replace -f -
}

save_config_maps() { kubectl -n kube-system get configmap kubeadm-config kubelet-config -o json | jq 'del(.items[].metadata.resourceVersion)' >"$WORK/maps.json"; }

raise_nospace() {
  local member
  member=$(on cp1 curl -sS "${ETCD_TLS[@]}" -d '{}' https://127.0.0.1:2379/v3/cluster/member/list | jq -r '.members[0].ID')
  on cp1 curl -fsS "${ETCD_TLS[@]}" -d "{\"action\": \"ACTIVATE\", \"memberID\": \"$member\", \"alarm\": \"NOSPACE\"}" https://127.0.0.1:2379/v3/maintenance/alarm
}

# The first command in backquotes in the last output.
# shellcheck disable=SC2016  # They are text.
advice() { grep -oPm1 '(remedy|next): [^`]*`\K[^`]+' "$WORK/said"; }

clear_nospace_as_advised() {
  local compact
  compact=$(advice)
  on cp1 sh -ec "$compact; ${compact% compact *} defrag --cluster; ${compact% compact *} alarm disarm"
}

refuse_mirror_pods() {
  jq -n '{apiVersion: "admissionregistration.k8s.io/v1", metadata: {name: "site"}} | . + {kind: "ValidatingAdmissionPolicy", spec: {
      matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: ["v1"], operations: ["CREATE"], resources: ["pods"]}]},
      validations: [{expression: "has(object.spec.imagePullSecrets)", message: "every pod needs a pull secret"}]}},
    . + {kind: "ValidatingAdmissionPolicyBinding", spec: {policyName: "site", validationActions: ["Deny"]}}' | lab on cp1 kubectl apply -f -
}

spoil_workloads() {
  kubectl run stuck --image $BUSYBOX --command \
    --overrides '{"metadata": {"finalizers": ["example.com/gone"]}, "spec": {"nodeName": "w1", "terminationGracePeriodSeconds": 1}}' -- busybox sleep 86400
  kubectl delete pod stuck --wait=false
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

# Each of these would stop an upgrade half-way.
spoil_kubeadm() {
  edit_config_map kubeadm-config ClusterConfiguration '
    s|^apiServer: {}|apiServer: {extraArgs: [{name: cloud-provider, value: external}, {name: enable-admission-plugins, value: SecurityContextDeny}]}|
    s|^scheduler: {}|scheduler: {extraArgs: [{name: tls-cert-file, value: /etc/site.crt}]}|
    s|dataDir: .*|dataDir: /data/etcd|'
  edit_config_map kubelet-config kubelet "\$a imageGCLowThresholdPercent: 101"
  on cp1 cp -p $MANIFESTS/kube-scheduler.yaml $MANIFESTS/kube-scheduler.yaml.orig
  on w1 mv /var/lib/kubelet/config.yaml{,.away}
  refuse_mirror_pods
}

mend_kubeadm() {
  lab on cp1 kubectl replace -f - <"$WORK/maps.json"
  on cp1 rm $MANIFESTS/kube-scheduler.yaml.orig
  on w1 mv /var/lib/kubelet/config.yaml{.away,}
  kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy site
  eventually 30 kubectl run admitted --image $BUSYBOX --dry-run=server
}

make_unusual() {
  on cp1 sed -i "s|^    image: .*|    env: [{name: https_proxy, value: '$DEAD_PROXY'}, {name: no_proxy, value: '*'}]\n&|" $MANIFESTS/kube-controller-manager.yaml
  on w1 sh -ec "echo 'KUBELET_KUBEADM_ARGS=\"\"' >$KUBELET_FLAGS"
  jq -n --arg version v$FROM '{apiVersion: "v1", kind: "Node", metadata: {name: "win1", labels: {"kubernetes.io/os": "windows"}},
    spec: {unschedulable: true}, status: {nodeInfo: {operatingSystem: "windows", architecture: "amd64", kubeletVersion: $version}}}' |
    lab on cp1 kubectl create -f -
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

staged_or_changed() {
  for node in cp1 w1; do
    on $node sh -c 'sha256sum /usr/bin/kube*; ctr -n k8s.io images list --quiet
      find /etc/kubernetes /var/lib/kubelet/*.* -printf "%p %T@\n"; ls /dev/shm'
  done
  kubectl get nodes -o 'jsonpath={..annotations.kubeadm\.alpha\.kubernetes\.io/cri-socket}'
}

begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up $FROM cp1 w1
carry bundle
for node in cp1 w1; do must "first contact on $node" first_contact $node; done

step "A healthy cluster"
staged_or_changed >"$WORK/before"
check "plan finds nothing" eventually 60 plan 0 "${LAB_FLAGS[@]}"
check "and changes nothing" diff "$WORK/before" <(staged_or_changed)
check "a proxy in root's shell makes no difference" says 0 "Preflight has 0 findings" env https_proxy=$DEAD_PROXY sealift-node plan $BUNDLE "${LAB_FLAGS[@]}"
check "its inventory gives a spec that builds" builds_from_inventory

step "The true cause"
kubectl delete clusterrolebinding kubeadm:cluster-admins >/dev/null
check "admin.conf has lost its rights" says 4 "admin.conf lacks rights (403)" sealift-node plan $BUNDLE --cluster
must "the remedy works" on cp1 sh -c "$(advice)"
must "etcd is over its quota" raise_nospace
check "upgrade names the alarm at once" says 4 "alarm NOSPACE" timeout 120 sealift-node upgrade $BUNDLE --yes "${LAB_FLAGS[@]}"
must "the remedy works" clear_nospace_as_advised
kubectl cordon cp1 w1 >/dev/null
check "CoreDNS has nowhere to go" says 4 "cordoned (cp1, w1)" sealift-node plan $BUNDLE "${LAB_FLAGS[@]}"
kubectl uncordon cp1 w1 >/dev/null

step "What would fail half-way"
save_config_maps
must "kubeadm's files and settings are spoilt" spoil_kubeadm
check "plan refuses" plan 4 "${LAB_FLAGS[@]}"
check "a flag that the new API server has lost" finds flags-and-gates cp1 "unknown flag: --cloud-provider"
check "an admission plugin that it has lost" finds flags-and-gates cp1 SecurityContextDeny
check "a setting that the new kubelet rejects" finds flags-and-gates w1 imageGCLowThresholdPercent
check "a file that no volume provides" finds static-pods cp1 /etc/site.crt
check "a copy of a manifest" finds static-pods cp1 kube-scheduler.yaml.orig
check "a dataDir that is not etcd's" finds etcd-data cp1 dataDir
check "a file that kubeadm needs" finds kubeadm w1 config.yaml
check "a policy that refuses mirror pods" finds admission cp1 "needs a pull secret"
check "and kubeadm's health check" finds admission null "needs a pull secret"
must "they are mended" mend_kubeadm

step "The same cluster, spoilt"
for node in cp1 w1; do on $node tar -cPf /root/unspoilt.tar --ignore-failed-read $MANIFESTS/kube-scheduler.yaml /var/lib/kubelet/config.yaml $KUBELET_FLAGS 2>/dev/null; done
must "workloads are spoilt" spoil_workloads
must "nodes are spoilt" spoil_nodes
stuck_is_found() { plan 4 "${FAULTY_FLAGS[@]}" && finds stuck-pods any default/stuck; }
check "plan refuses, and names a pod that stays terminating" eventually 120 stuck_is_found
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

step "upgrade refuses for all of them at once"
staged_or_changed >"$WORK/before"
start_installer cp1 upgrade $BUNDLE --yes --cluster "${FAULTY_FLAGS[@]}"
await_installer cp1
check "it exits 4" exited cp1 4
mapfile -t checks < <(jq -r '[.findings[].check] | unique[]' "$WORK/plan.json")
for name in "${checks[@]}"; do check "it names $name" contains "[$name]" "$WORK/cp1.log"; done
check "nothing was staged or changed" diff "$WORK/before" <(staged_or_changed)
check "each can be skipped by name" plan 0 "${FAULTY_FLAGS[@]}" "${checks[@]/#/--skip-check=}"

step "An unusual cluster, from a shell with a proxy"
for node in cp1 w1; do on $node tar -xPf /root/unspoilt.tar; done
kubectl delete deployment,poddisruptionbudget --all >/dev/null
kubectl delete pod bare --now >/dev/null
kubectl -n kube-system set image daemonset/kube-proxy kube-proxy=registry.k8s.io/kube-proxy:v$FROM >/dev/null
kubectl -n kube-system patch daemonset kube-proxy -p '{"spec":{"updateStrategy":{"type":"RollingUpdate"}}}' >/dev/null
must "it has a proxy, an empty kubeadm-flags.env and a Windows worker" make_unusual
# The Windows worker is only a Node, which is not Ready. w1 still has its package, and its pod that stays.
UNUSUAL_FLAGS=("${LAB_FLAGS[@]}" --skip-check "nodes-ready,package-managed,stuck-pods")
must "plan finds nothing" eventually 120 plan 0 "${UNUSUAL_FLAGS[@]}"
start_upgrade w1 "${UNUSUAL_FLAGS[@]}"
check "the upgrade succeeds" says 0 "Done: cp1 is at v$TO" env https_proxy=$DEAD_PROXY timeout 1500 sealift-node upgrade $BUNDLE --yes "${UNUSUAL_FLAGS[@]}"
finish_installers
check "only the pod that had the proxy has it" equal $MANIFESTS/kube-controller-manager.yaml "$(on cp1 grep -rl https_proxy $MANIFESTS)"
check "w1's flags are as they were" equal 'KUBELET_KUBEADM_ARGS=""' "$(on w1 cat $KUBELET_FLAGS)"
