#!/usr/bin/env bash
# A manifest addon, a kustomize addon and a Helm release are adopted, broken, cut off, and upgraded across a minor.
# usage: addons.sh [PART...], for a rerun with LAB_REUSE=1. Each part builds on those before it, and by_hand starts anew.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
PARTS=(by_hand refusals broken_adoption adoption broken_versions hop back)
SOURCES=$REPO/tests/addons
APP=addons.example/addons/app
RUN="busybox sleep 86400" CRASH="echo out of cheese; exit 7"
HELM_PORT=${LAB_HELM_PORT:-8057}
declare -A DIGESTS=()

# ---- What the bundles are made of ----

# publish_helm PROGRAM VERSION: as get.helm.sh has it.
publish_helm() {
  local archive=$LAB_STATE/work/helm/helm-v$2-linux-amd64.tar.gz program
  program=$("$REPO/tools/program" "$1")
  cp "$program" "$LAB_MEDIA/$1"
  [[ ! -f $archive.sha256sum ]] || return 0
  mkdir -p "${archive%/*}"
  tar -c -C "$LAB_MEDIA" --transform "s|.*|linux-amd64/helm|" "$1" | gzip -1 >"$archive"
  (cd "${archive%/*}" && sha256sum "${archive##*/}") >"$archive.sha256sum"
}

# web_manifests VERSION IMAGE COMMAND [SELECTOR]
web_manifests() {
  jq -n --argjson version "$1" --arg image "$2" --arg command "$3" --arg idle "${4:-idle}" -f "$SOURCES/web.jq"
}

# instantiate DIRECTORY VERSION [COMMAND]: prints the path of the copy.
instantiate() {
  local copy
  copy=$(mktemp -d "$WORK/$1-XXXX")
  cp -r "$SOURCES/$1/." "$copy"
  find "$copy" -type f -exec sed -i "s/@VERSION@/$2/; s/@COMMAND@/${3:-}/" {} +
  [[ $1 != chart ]] || printf 'apiVersion: v2\nname: shop\nversion: %s.0.0\n' "$2" >"$copy/Chart.yaml"
  echo "${copy##*/}"
}

# Each of these prints an entry of `addons`. web VERSION COMMAND [WHEN] [SELECTOR]
web() {
  web_manifests "$1" "$APP:$1@${DIGESTS[$1]}" "$2" "${4:-}" >"$WORK/web.json"
  echo "{name: web, version: '$1', namespace: web, when: ${3:-end}, manifests: [web.json]}"
}

# board VERSION COMMAND [WHEN]
board() { echo "{name: board, version: '$1', namespace: board, when: ${3:-end}, kustomize: $(instantiate board "$1" "$2")/site}"; }

# shop VERSION VALUES [NAME]
shop() {
  echo "{name: ${3:-shop}, version: $1.0.0, namespace: shop, chart: {path: $(instantiate chart "$1"), name: shop,
    values: [{image: '$APP:$1', domain: '\${sealift.dnsDomain}', password: hush-$1}, {$2}]},
    patches: [{target: {kind: Deployment}, patch: {spec: {template: {metadata: {annotations: {patched: '$1 \${sealift.apiPort}'}}}}}}]}"
}

# bundle TO HELM ADDON...: builds it and carries it to the nodes.
bundle() {
  {
    printf 'apiVersion: sealift.dev/v1\nkind: Bundle\nname: prod\nversion: "%s"\n' "$(date +%s)"
    echo "kubernetes: {from: $FROM, to: $1}"
    echo "helm: {version: $2}"
    echo "sources: {binaries: '$LAB_BINARIES', helm: 'http://127.0.0.1:$HELM_PORT',
      mirrors: {registry.k8s.io: '$LAB_REGISTRY', addons.example: '$LAB_OWN_REGISTRY'}}"
    echo "addons:"
    printf '  - %s\n' "${@:3}"
  } >"$WORK/sealift.yaml"
  rm -f "$WORK/sealift.lock"
  "$SEALIFT" build -f "$WORK/sealift.yaml" --key "$WORK/release" --cache "$LAB_STATE/work/addons-cache" -o "$WORK/bundle.sealift"
  carry bundle
  for node in cp1 w1; do cmp -s "$SEALIFT-node" "$(disk_of $node)/usr/local/bin/sealift-node" || first_contact $node; done
}

# ---- Looking at the cluster ----

helm() { on cp1 "/media/$1" --namespace shop "${@:2}"; }
field() { kubectl -n "$1" get "$2" -o json | jq -r "$3"; }
environment() { field "$1" "$2" '.spec.template.spec.containers[0].env | map("\(.name)=\(.value)") | sort | join(" ")'; }
absent() { equal "found:" "found:$(kubectl get --ignore-not-found -o name "$@")"; }
lacks() { local text; text=$(cat "$2"); [[ -n $text ]] && ! grep -iF -- "$1" <<<"$text"; }
release_is() { equal "$1" "$(helm helm list -o json | jq -r '.[] | "\(.name) \(.chart) \(.status)"')"; }
is_pending() { [[ -n $(kubectl -n shop get secrets -l 'status=pending-upgrade' -o name) ]] && kubectl -n shop get job shop-hook; }
is_pinned() { on w1 ctr -n k8s.io images list "name==$1" | grep -F io.cri-containerd.pinned=pinned; }

# runs NAMESPACE COUNT IMAGE: so many pods of the workload with the namespace's name are Ready, and no other is there.
runs() {
  equal "$2 $3 true" "$(kubectl -n "$1" get pods -l "app=$1" -o json | jq -r '.items[] | select(.metadata.deletionTimestamp | not)
    | "\(.spec.containers[0].image) \(.status.containerStatuses[0].ready)"' | uniq -c | xargs)"
}

# The content and the owners of every field, without what controllers keep.
state_of() {
  kubectl -n "$1" get configmaps,secrets,daemonsets,deployments -l owner!=helm -o json --show-managed-fields | jq -S '.items[]
    | {kind, name: .metadata.name, spec, data: (.data // {} | map_values(.[:99])),
      owners: [.metadata.managedFields[]? | select(.subresource | not) | {manager, operation, fieldsV1}] | sort}'
}

versions() { kubectl get -A crds,configmaps,secrets,daemonsets,deployments,jobs -o json | jq -c '[.items[].metadata | [.uid, .generation // .resourceVersion]]'; }
system_processes() { on w1 systemctl show -p InvocationID kubelet containerd; field kube-system pods '.items[].status.containerStatuses[].containerID'; }

# plan CODE [FLAG...]
plan() {
  start_installer cp1 plan $BUNDLE "${LAB_FLAGS[@]}" "${@:2}"
  await_installer cp1
  check "plan exits $1" exited cp1 "$1"
}

# upgrade CODE [FLAG...]
upgrade() {
  start_upgrade cp1 --cluster "${@:2}"
  await_installer cp1
  must "upgrade exits $1" exited cp1 "$1"
}

said() { check "it says \"$1\"" contains "$1" "$WORK/cp1.log"; }
status_says() { on cp1 sealift-node status >"$WORK/status"; check "status says \"$1\"" contains "$1" "$WORK/status"; }

# ---- The parts ----

by_hand() {
  local name
  step "Installing version 1 with kubectl and Helm, and changing it as a user would"
  kubectl delete --ignore-not-found namespace web shop board
  kubectl delete --ignore-not-found crd widgets.example.com gadgets.example.com notes.shop.example.com
  kubectl -n kube-system delete secrets --field-selector type=sealift.dev/addon
  web_manifests 1 $BUSYBOX "$RUN" | lab on cp1 kubectl apply -f -
  # Together they are more than one Secret holds.
  for name in large-a large-b; do
    head -c 700000 /dev/urandom | base64 | lab on cp1 kubectl -n web create configmap $name --from-file=content=/dev/stdin
  done
  kubectl -n web set env daemonset/web MINE=yes
  kubectl -n web patch configmap settings -p '{"data":{"level":"debug","mine":"yes"}}'
  kubectl -n web create configmap mine
  tar -cz -C "$WORK" --transform 's|^[^/]*|shop|' "$(instantiate chart 1)" >"$LAB_MEDIA/shop.tgz"
  helm helm3 install shop /media/shop.tgz --create-namespace --set greeting=mine,password=hush-1 --wait
  must "web runs" eventually 60 runs web 2 $BUSYBOX
}

refusals() {
  local secret
  step "What preflight refuses"
  must "the bundle builds" bundle $FROM 4.2.0 "$(web 2 "$RUN" end other)" "$(shop 2 "")"
  secret=$(kubectl -n shop get secrets -l owner=helm -o name)
  kubectl -n shop label --overwrite "$secret" status=pending-upgrade
  kubectl -n kube-system get configmap kubeadm-config -o json | jq 'del(.metadata.resourceVersion)' >"$WORK/kubeadm-config.json"
  plan 4
  said "[addon-replacements] the addon web 2: Deployment web/idle cannot be changed in place"
  said "[helm-releases] the addon shop 2.0.0: revision 1 of the release shop/shop is pending-upgrade"
  said "preflight has 2 findings"
  kubectl -n shop label --overwrite "$secret" status=deployed
  sed 's/podSubnet: [0-9./]*//' "$WORK/kubeadm-config.json" | lab on cp1 kubectl replace -f -
  plan 4
  lab on cp1 kubectl replace -f - <"$WORK/kubeadm-config.json"
  said "[addon-values] the addon web 2: it uses \${sealift.podSubnet}"
}

broken_adoption() {
  step "A broken version that adopts, and replaces a Deployment"
  must "the bundle builds" bundle $FROM 4.2.0 "$(web 2 "$CRASH" end other)"
  state_of web >"$WORK/before"
  upgrade 1 --health-timeout 30s --delete-and-recreate web
  said "the container main exited with 7"
  said "It was rolled back to how it was before."
  said "The new CustomResourceDefinition gadgets.example.com stays"
  check "the pod's log is kept" on cp1 grep -q "out of cheese" /var/lib/sealift/addon-web.log
  check "every field and owner is as it was" diff "$WORK/before" <(state_of web)
  check "the old pods run" runs web 2 $BUSYBOX
  kubectl delete crd gadgets.example.com
}

adoption() {
  step "A bundle with only addons, and Helm 3"
  must "the bundle builds" bundle $FROM 3.19.0 "$(web 2 "$RUN")" "$(board 2 "$RUN")" "$(shop 2 "hook: sleep 8")"
  versions >"$WORK/before"
  plan 0
  cp "$WORK/cp1.log" "$WORK/plan"
  on cp1 sealift-node plan $BUNDLE "${LAB_FLAGS[@]}" --output json >"$WORK/plan.json"
  check "plan changes nothing" diff "$WORK/before" <(versions)
  jq -r '.addons[].changes[].diff' "$WORK/plan.json" >"$WORK/diffs"
  check "the diff has the user's change that is overwritten" grep -E '^- +level: debug' "$WORK/diffs"
  check "and the field that is dropped" grep -E '^-.*DROPPED' "$WORK/diffs"
  check "and the patch" grep -E '^\+.*patched: .?2 6443' "$WORK/diffs"
  check "but not the user's other changes" lacks "name: MINE" <(grep '^-' "$WORK/diffs")
  said "(hidden, changed)"
  said "Values that were set on the release and stay: greeting"

  system_processes >"$WORK/before"
  start_upgrade cp1 --cluster
  must "Helm is in the middle of its upgrade" eventually 400 is_pending
  check "nothing of Kubernetes has restarted" diff "$WORK/before" <(system_processes)
  check "no node was drained" lacks drain "$WORK/cp1.log"
  power_cut cp1
  must "the cut has left the release pending" eventually 180 is_pending
  status_says "2.0.0 is being applied, was cut off"
  upgrade 0

  check "web runs its digest-pinned image" runs web 2 "$APP:2@${DIGESTS[2]}"
  check "the dropped field is gone, and the user's stays" equal "KEPT=yes MINE=yes" "$(environment web daemonset/web)"
  check "the cluster's value is filled in" equal "10.244.0.0/16 info yes" "$(field web configmap/settings '.data | "\(.subnet) \(.level) \(.mine)"')"
  check "the new CRD has its object" kubectl -n web get gadget new
  check "the Job has run anew" equal "2 1" "$(field web job/migrate '"\(.spec.template.spec.containers[0].command[2]) \(.status.succeeded)"')"
  check "board runs" runs board 1 $APP:2
  check "the release is upgraded" release_is "shop shop-2.0.0 deployed"
  check "with the user's value and the cluster's" equal "DOMAIN=cluster.local GREETING=mine VERSION=2.0.0" "$(environment shop deployment/shop)"
  check "and the patch" equal "2 6443" "$(field shop deployment/shop .spec.template.metadata.annotations.patched)"
  check "and its CRD" equal 2 "$(field shop crd/notes.shop.example.com .metadata.labels.version)"
  check "each record is one Secret again" equal 3 "$(kubectl -n kube-system get secrets --field-selector type=sealift.dev/addon -o name | wc -l)"
  cat "$WORK"/{plan,plan.json,cp1*log*} "$(disk_of cp1)/var/log/sealift/sealift.log" >"$WORK/output"
  check "no Secret's value is shown or logged" lacks "$(printf 'hush-\naHVzaC0')" "$WORK/output"
  upgrade 0
  said "nothing to do"
}

broken_versions() {
  step "Broken versions of objects, of a chart with Helm 4, and of a first install"
  must "the bundle builds" bundle $FROM 4.2.0 "$(board 3 "$CRASH")"
  state_of board >"$WORK/before"
  upgrade 1 --health-timeout 30s
  check "it names the pod and the cause" logged cp1 'Pod board/board-[a-z0-9-]+ on w1: the container main exited with 7'
  said "It was rolled back to 2."
  check "every field and owner is as it was" diff "$WORK/before" <(state_of board)
  status_says "board: 2; 3 failed and was rolled back"

  must "the bundle builds" bundle $FROM 4.2.0 "$(shop 3 "command: 'false', claim: true")"
  state_of shop >"$WORK/before"
  upgrade 1 --health-timeout 30s
  check "it names the pod and the cause" logged cp1 'Pod shop/shop-[a-z0-9-]+ on w1: the container main exited with 1'
  said "It was rolled back to 2.0.0."
  check "so says Helm" release_is "shop shop-2.0.0 deployed"
  check "every field and owner is as it was" diff "$WORK/before" <(state_of shop)
  check "and the CRD" equal 2 "$(field shop crd/notes.shop.example.com .metadata.labels.version)"
  check "the old pod runs" runs shop 1 $APP:2
  check "Helm has not deleted the claim that only the broken version has" kubectl -n shop delete persistentvolumeclaim stock

  must "the bundle builds" bundle $FROM 4.2.0 "$(shop 2 "command: 'false'" outlet)"
  upgrade 1 --health-timeout 30s
  check "a first install is removed" absent -n shop deployment/outlet secret/outlet
  check "and its release" release_is "shop shop-2.0.0 deployed"
}

hop() {
  step "Across a minor"
  must "the bundle builds" bundle $TO 4.2.0 "$(web 3 "$RUN" "before 1.34")" "$(board 3 "$RUN" "after 1.34")" "$(shop 3 "")"
  upgrade 0
  said "delete ConfigMap web/interim"
  check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
  check "web runs version 3" eventually 60 runs web 2 "$APP:3@${DIGESTS[3]}"
  check "what it no longer has is pruned" absent -n web configmap/interim gadget/new
  check "but not its CRD, nor the user's object" kubectl -n web get crd/gadgets.example.com configmap/mine
  check "board runs version 3" runs board 1 $APP:3
  check "with one generated ConfigMap" equal 1 "$(kubectl -n board get configmaps -o name | grep -c board-)"
  check "the release is upgraded" release_is "shop shop-3.0.0 deployed"
  check "and keeps the user's value" equal "DOMAIN=cluster.local GREETING=mine VERSION=3.0.0" "$(environment shop deployment/shop)"
  check "and has the patch" equal "3 6443" "$(field shop deployment/shop .spec.template.metadata.annotations.patched)"
  check "the old image stays pinned" is_pinned $APP:2
  upgrade 0
  said "nothing to do"
}

back() {
  step "Undoing the hop"
  roll_back cp1 0 --cluster
  said "These addons go back with it, and the next upgrade applies them again: board, shop"
  check "board runs version 2" eventually 180 runs board 1 $APP:2
  check "the release is at 2.0.0" release_is "shop shop-2.0.0 deployed"
  status_says "web: 3"
  status_says "board: 2"
}

begin $FROM $TO
[[ $# == 0 ]] || PARTS=("$@")
for version in 2 3; do
  DIGESTS[$version]=$(lab push addons/app:$version | tail -1 | cut -d@ -f2)
done
publish_helm helm 4.2.0
publish_helm helm3 3.19.0
python3 "$REPO/tests/lab/files.py" "$HELM_PORT" "$LAB_STATE/work/helm" 2>"$WORK/helm-mirror.log" &
must "the keys are made" write_spec $FROM $FROM
cluster_up $FROM cp1 w1
for part in "${PARTS[@]}"; do "$part"; done
