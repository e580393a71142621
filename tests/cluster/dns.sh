#!/usr/bin/env bash
# CoreDNS and kube-proxy keep what the user changed, take what the spec asks for, and DNS answers throughout.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 MINOR=1.34.0 PATCH=1.34.3
COREDNS=registry.k8s.io/coredns/coredns
OLD_DNS=$COREDNS:v1.12.0 NEW_DNS=$COREDNS:v1.12.1
LONGEST_GAP=5
BUNDLES=0

system() { kubectl -n kube-system "$@"; }
apply() { lab on cp1 kubectl apply -f -; }

# has OBJECT FILTER VALUE: what jq's FILTER gives for an object in kube-system.
has() { equal "$3" "$(system get "$1" -o json | jq -cr "$2")"; }
dns_has() { has deployment/coredns ".spec.template.spec | $1" "$2"; }
proxy_has() { has daemonset/kube-proxy ".spec.template.spec | $1" "$2"; }

# bundle TO [LINE...]: builds and carries a bundle whose spec ends with these lines.
bundle() {
  BUNDLES=$((BUNDLES + 1))
  must "bundle $BUNDLES builds" build "$@"
  carry bundle
}

build() {
  rm -f "$WORK/sealift.lock" "$WORK/bundle.sealift"
  write_spec $FROM "$1"
  printf '%s\n' "${@:2}" >>"$WORK/sealift.yaml"
  XDG_CACHE_HOME=$WORK/cache-lock "$SEALIFT" lock -f "$WORK/sealift.yaml"
  build_bundle bundle
}

# upgrade CODE [FLAG...]: the whole cluster, from cp1.
upgrade() {
  start_upgrade cp1 --cluster "${@:2}"
  await_installer cp1
  must "the upgrade exits $1" exited cp1 "$1"
}

# deviates NAME FIELD KEPT: the last plan shows it.
deviates() {
  equal "$3" "$(jq -r --arg name "$1" --arg field "$2" '[.kubeadmAddons[] | select(.name == $name).deviations[]
    | select(.field | contains($field)).kept] | unique[]' "$WORK/plan.json")"
}

no_deviations() { equal '[]' "$(jq -c '.kubeadmAddons[] | select(.name == "coredns").deviations' "$WORK/plan.json")"; }

nothing_to_do() { plan 0 "${LAB_FLAGS[@]}" "$@"; equal '[]' "$(jq -c .plan.phases "$WORK/plan.json")"; }

versions() { system get deployments,daemonsets,configmaps,services -o 'jsonpath={range .items[*]}{.metadata.name} {.metadata.generation} {.data}{"\n"}{end}'; }

# edit_corefile SED-SCRIPT
edit_corefile() {
  system get configmap coredns -o jsonpath='{.data.Corefile}' | sed "$1" >"$WORK/Corefile"
  system patch configmap coredns -p "$(jq -cn --rawfile Corefile "$WORK/Corefile" '{data: {$Corefile}}')"
}

customise() {
  system patch deployment coredns -p '{"spec": {"template": {"spec": {
    "containers": [{"name": "coredns", "resources": {"limits": {"memory": "333Mi"}}}],
    "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": null,
      "requiredDuringSchedulingIgnoredDuringExecution": [
        {"labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}}, "topologyKey": "kubernetes.io/hostname"}]}}}}}}'
  system annotate service kube-dns site.example/owner=network
  system set resources daemonset kube-proxy --requests memory=33Mi
  system rollout status deployment/coredns --timeout=180s
  system rollout status daemonset/kube-proxy --timeout=180s
}

is_customised() {
  dns_has '.containers[0].resources.limits.memory' 333Mi
  dns_has '.affinity.podAntiAffinity | keys' '["requiredDuringSchedulingIgnoredDuringExecution"]'
  corefile_intact
}

# A DaemonSet outlasts drains. A lookup that hangs does not delay the next.
start_probes() {
  jq -n --arg image $BUSYBOX --arg script 'while :; do
      busybox timeout 2 busybox nslookup kubernetes.default.svc.cluster.local >/dev/null 2>&1 && busybox date +%s &
      busybox sleep 1
    done' '{apiVersion: "apps/v1", kind: "DaemonSet", metadata: {name: "probe"}, spec: {
      selector: {matchLabels: {app: "probe"}},
      template: {metadata: {labels: {app: "probe"}}, spec: {
        terminationGracePeriodSeconds: 1, tolerations: [{operator: "Exists"}],
        containers: [{name: "main", $image, command: ["busybox", "sh", "-c", $script]}]}}}}' | apply
  kubectl rollout status daemonset/probe --timeout=120s
}

# longest_gap SINCE: in seconds, over the probes of both nodes, until now.
longest_gap() {
  local pod pods now
  mapfile -t pods < <(kubectl get pods -l app=probe -o name)
  ((${#pods[@]} == 2)) || die "there are ${#pods[@]} probes"
  for pod in "${pods[@]}"; do
    now=$EPOCHSECONDS
    { kubectl logs "$pod"; echo "$now"; } |
      awk -v last="$1" '$1 >= last { if ($1 - last > gap) gap = $1 - last; last = $1 } END { print gap + 0 }'
  done | sort -n | tail -1
}

check_gaps() {
  local gap
  gap=$(longest_gap "$SINCE")
  check "the longest gap in DNS is $gap s, at most $LONGEST_GAP" test "$gap" -le $LONGEST_GAP
  SINCE=$EPOCHSECONDS
}

answers_now() { test "$(longest_gap $((EPOCHSECONDS - 5)))" -le 2; }

# As where a CNI does its work: Services still function, and the ConfigMap by which kubeadm would install it stays.
replace_kube_proxy() {
  system get daemonset kube-proxy -o json | jq '{apiVersion, kind, metadata: {name: "site-proxy", namespace: "kube-system"}, spec}
    | (.spec.selector.matchLabels, .spec.template.metadata.labels) = {app: "site-proxy"}' >"$WORK/site-proxy.json"
  system delete daemonset kube-proxy --cascade=foreground
  apply <"$WORK/site-proxy.json"
  system rollout status daemonset/site-proxy --timeout=120s
}

is_stock_cluster() {
  equal 0 "$(system get configmap kubeadm-config -o jsonpath='{.data.ClusterConfiguration}' | grep -c disabled)"
  equal none "$(system get pods,configmaps -o name | grep trial || echo none)"
}

begin $FROM $MINOR $PATCH
bundle $MINOR
cluster_up $FROM cp1 w1
for node in cp1 w1; do must "first contact on $node" first_contact $node; done
must "CoreDNS and kube-proxy are customised" customise
must "a pod on each node resolves a name every second" start_probes
must "and gets answers" eventually 60 answers_now
SINCE=$EPOCHSECONDS

step "What plan shows"
versions >"$WORK/before"
must "plan finds nothing" plan 0 "${LAB_FLAGS[@]}"
for field in resources.limits.memory podAntiAffinity data.Corefile site.example/owner; do
  check "CoreDNS deviates in $field" deviates coredns $field true
done
check "kube-proxy deviates in its resources" deviates kube-proxy resources true
check "the API server's defaults are no deviations" equal 0 "$(jq '[.kubeadmAddons[].deviations[].field
  | select(test("memory|AntiAffinity|Corefile|owner|resources|conntrack") | not)] | length' "$WORK/plan.json")"
on cp1 sealift-node plan $BUNDLE "${LAB_FLAGS[@]}" >"$WORK/plan.txt"
check "the text says so too" contains "limits.memory: 333Mi (default: 170Mi)" "$WORK/plan.txt"
check "plan has changed nothing" diff "$WORK/before" <(versions)

step "A Corefile that the new CoreDNS cannot parse, and an image that was set by hand"
edit_corefile 's/^\( *\)max_concurrent .*/&\n\1bogus_option/'
for node in cp1 w1; do on $node ctr -n k8s.io images tag $OLD_DNS $COREDNS:site; done
system rollout pause deployment/coredns
system set image deployment/coredns coredns=$COREDNS:site
check "plan refuses" plan 4 "${LAB_FLAGS[@]}"
check "it names the image" finds pinned-addons null $COREDNS:site
system set image deployment/coredns coredns=$OLD_DNS
system rollout resume deployment/coredns
upgrade 4
check "it names the line" contains "refuses line $(grep -n bogus "$WORK/Corefile" | cut -d: -f1) of the Corefile, in the plugin forward" "$WORK/cp1.log"
check "nothing was upgraded" nodes_ready $FROM
edit_corefile /bogus_option/d

step "Across a minor, with as many replicas as nodes and required anti-affinity"
upgrade 0
check "the nodes are at v$MINOR" nodes_ready $MINOR
check "CoreDNS keeps its resources, anti-affinity and Corefile" is_customised
check "and has the new image" dns_has '.containers[0].image' $NEW_DNS
check "and the named probe port of the new default" dns_has '.containers[0].readinessProbe.httpGet.port' readiness-probe
check "its Service keeps its annotation" has service/kube-dns '.metadata.annotations["site.example/owner"]' network
check "kube-proxy keeps its resources at the new image" \
  proxy_has '.containers[0] | [.image, .resources.requests.memory]' "[\"registry.k8s.io/kube-proxy:v$MINOR\",\"33Mi\"]"
check "no revision of CoreDNS was ever without the deviations" equal '["333Mi"]' "$(system get replicasets -o json |
  jq -c --arg image $NEW_DNS '[.items[].spec.template.spec.containers[0] | select(.image == $image).resources.limits.memory] | unique')"
check "kubeadm's configuration is stock, and no trial is left" is_stock_cluster
check "a second run has nothing to do" nothing_to_do
check_gaps

step "A pinned image and patches, on a cluster that is at the target"
bundle $MINOR 'coredns:' '  version: 1.12.0' '  patches:' '    - spec: {template: {spec: {containers: [{name: coredns, env: [{name: SITE, value: a}]}]}}}' \
  'kubeProxy:' '  patches: [{spec: {minReadySeconds: 1}}]'
upgrade 0
check "CoreDNS has both" dns_has '.containers[0] | [.image, .env[0].name]' "[\"$OLD_DNS\",\"SITE\"]"
check "and its deviations" is_customised
check "kube-proxy has its patch" has daemonset/kube-proxy .spec.minReadySeconds 1
check "a second run has nothing to do" nothing_to_do

step "A rollout that fails goes back"
bundle $MINOR 'coredns:' '  patches: [{spec: {template: {spec: {nodeSelector: {pool: none}}}}}]' 'kubeProxy: {mode: handsOff}'
upgrade 1 --health-timeout 45s
check "it says so" contains "CoreDNS is as it was before" "$WORK/cp1.log"
check "and it is so" dns_has '[.containers[0].image, .nodeSelector.pool]' "[\"$OLD_DNS\",null]"
check "with both replicas" has deployment/coredns .status.readyReplicas 2

step "A bundle without the pin and the patch drops them, but only after a trial"
bundle $MINOR 'kubeProxy: {mode: handsOff}'
edit_corefile 's|forward . /etc/resolv.conf|forward . /etc/no-such-file|'
upgrade 1
check "a Corefile that fails only in its pod is named" contains "does not start: plugin/forward" "$WORK/cp1.log"
edit_corefile 's|/etc/no-such-file|/etc/resolv.conf|'
upgrade 0
check "CoreDNS is without them" dns_has '.containers[0] | [.image, .env]' "[\"$NEW_DNS\",null]"
check "and has its deviations" is_customised
check "kube-proxy, with hands off, keeps its patch" has daemonset/kube-proxy .spec.minReadySeconds 1
check_gaps

step "A reset and a hop, with one replica and no kube-proxy"
must "kube-proxy is deleted" replace_kube_proxy
system scale deployment/coredns --replicas 1
must "DNS answers" eventually 60 answers_now
SINCE=$EPOCHSECONDS
bundle $PATCH
must "plan finds nothing" plan 0 "${LAB_FLAGS[@]}" --reset-addon coredns
check "and shows what will be dropped" deviates coredns resources.limits.memory false
upgrade 0 --reset-addon coredns
check "the nodes are at v$PATCH" nodes_ready $PATCH
check "kube-proxy is still gone" equal daemonset.apps/site-proxy "$(system get daemonsets -o name)"
check "CoreDNS has its one replica, and kubeadm's strategy" has deployment/coredns '.spec | [.replicas, .strategy.rollingUpdate.maxUnavailable]' '[1,1]'
check "and no pod besides" equal 1 "$(system get pods -l k8s-app=kube-dns -o name | wc -l)"
check_gaps
system scale deployment/coredns --replicas 2
check "a second run has nothing to do" nothing_to_do --reset-addon coredns
check "and shows no deviation" no_deviations
system get deployment/coredns configmap/coredns -o json | jq '[.items[] | .spec // .data]' >"$WORK/reset.json"
must "kubeadm installs CoreDNS itself" on cp1 kubeadm init phase addon coredns --kubernetes-version v$PATCH
check "and finds nothing to change" diff "$WORK/reset.json" <(system get deployment/coredns configmap/coredns -o json | jq '[.items[] | .spec // .data]')
