#!/usr/bin/env bash
# No drain strands a pod, no addon is deleted unasked, and a node keeps, or gets back, the images that it cannot do without.
# usage: workloads.sh [PART...], for a rerun with LAB_REUSE=1. Each part builds on those before it.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.34.0 TO=1.34.3
PARTS=(sandbox images drains addon outage)
SANDBOX=site.example/pause:1 LONELY=localhost:5000/lonely:1 ADOPTED=site.example/web:1

ctr() { lab on "$1" ctr -n k8s.io "${@:2}"; }
is_pinned() { ctr "$1" images list "name==$2" | grep -F io.cri-containerd.pinned=pinned; }
said() { check "it says \"$1\"" contains "$1" "$WORK/${2:-cp1}.log"; }
uid_of() { kubectl get "$@" -o 'jsonpath={.metadata.uid}'; }
pods_of() { kubectl get pods "$@" -o json | jq -r '.items[] | select(.status.containerStatuses[0].ready) | .metadata.uid' | sort; }
is_schedulable() { equal false "$(kubectl get node "$1" -o json | jq '.spec.unschedulable // false')"; }

# installer NODE CODE ARGUMENT...
installer() {
  start_installer "$1" "${@:3}"
  await_installer "$1"
  must "$3 on $1 exits $2" exited "$1" "$2"
}

# upgrade CODE FLAG...
upgrade() { installer cp1 "$1" upgrade $BUNDLE --yes --cluster "${LAB_FLAGS[@]}" "${@:2}"; }

# bundle FROM [LINES]
bundle() {
  write_spec "$1" $TO "${2:-}"
  "$SEALIFT" build -f "$WORK/sealift.yaml" --locked --key "$WORK/release" --cache "$WORK/cache-bundle" -o "$WORK/$1.sealift"
  carry "$1"
}

# deployment NAME IMAGE [FILTER]: one pod that may run on any node, changed by a jq filter on its spec.
deployment() {
  jq -n --arg name "$1" --arg image "$2" '
    {apiVersion: "apps/v1", kind: "Deployment", metadata: {$name}, spec: ({
      replicas: 1, selector: {matchLabels: {app: $name}},
      template: {metadata: {labels: {app: $name}}, spec: {
        terminationGracePeriodSeconds: 1,
        tolerations: [{key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule"}],
        containers: [{name: "main", $image, command: ["busybox", "sleep", "86400"]}]}}} | '"${3:-.})}"
}

# start_away_from NODE NAME IMAGE [FILTER]
start_away_from() {
  kubectl cordon "$1"
  deployment "${@:2}" | lab on cp1 kubectl apply -f -
  kubectl rollout status "deployment/$2" --timeout=180s
  kubectl uncordon "$1"
}

NEVER_READY='.template.spec.containers[0].readinessProbe = {exec: {command: ["busybox", "false"]}}'

# ---- The parts ----

sandbox() {
  step "A sandbox image that is not kubeadm's"
  ctr w1 images tag --force "$(ctr w1 images list --quiet | grep -m1 /pause:)" $SANDBOX
  on w1 sed -i "s|sandbox_image = .*|sandbox_image = \"$SANDBOX\"|" /etc/containerd/config.toml
  on w1 systemctl restart containerd
  ctr w1 images label $SANDBOX io.cri-containerd.pinned=
  installer w1 0 stage $BUNDLE
  check "it is pinned" is_pinned w1 $SANDBOX
}

images() {
  step "An image that one node has, from a registry that answers and lacks it"
  ctr w1 images tag --force $BUSYBOX $LONELY
  must "its pod runs on w1" start_away_from cp1 lonely $LONELY
  on cp1 systemd-run --collect --unit=serve sealift-node serve $BUNDLE
  must "the registry answers" eventually 120 on cp1 kubectl --server=http://127.0.0.1:5000 --kubeconfig=/dev/null get --raw /v2/
  upgrade 4
  said "$LONELY is not in the bundle nor on cp1, which could get the pod"
  said "it lacks the image"
  on cp1 systemctl stop serve
  # The manual's own lines.
  ctr w1 images export --platform linux/amd64 - $LONELY | ctr cp1 images import --platform linux/amd64 -
  check "the remedy ends the finding" eventually 120 plan 0 "${LAB_FLAGS[@]}"
}

drains() {
  local on_w1
  step "A pod that does not come up where a drain has put it"
  on cp1 touch /etc/licence
  must "it runs on cp1" start_away_from w1 picky $BUSYBOX '.template.spec.volumes = [{name: "etc", hostPath: {path: "/etc"}}]
    | .template.spec.containers[0] += {volumeMounts: [{name: "etc", mountPath: "/host"}],
      readinessProbe: {periodSeconds: 3, timeoutSeconds: 20, exec: {command: ["busybox", "ls", "/host/licence"]}}}'
  must "another can run only there" start_away_from w1 tied $BUSYBOX '.template.spec.nodeSelector = {"kubernetes.io/hostname": "cp1"}'
  deployment broken $BUSYBOX "$NEVER_READY" | lab on cp1 kubectl apply -f -
  on_w1=$(pods_of -l app=lonely)
  upgrade 1 --health-timeout 100s
  said "w1: drain: the node was left as it is: Deployment default/picky has 0 of 1 pods ready"
  check "cp1 is upgraded" node_is cp1 $TO
  upgrade 1 --health-timeout 10s
  said "w1: drain: the node was left as it is: Deployment default/picky has 0 of 1 pods ready"
  check "w1 was not cordoned" is_schedulable w1
  check "nor drained" equal "$on_w1" "$(pods_of -l app=lonely)"

  step "The same after the last drain"
  on w1 touch /etc/licence
  on cp1 rm /etc/licence
  upgrade 1 --health-timeout 60s
  said "the cluster is not healthy after 60 s: Deployment default/picky has 0 of 1 pods ready"
  upgrade 1 --health-timeout 10s
  said "Deployment default/picky has 0 of 1 pods ready"
  on cp1 touch /etc/licence
  upgrade 0
  check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
  for name in lonely picky tied; do check "$name runs" deployment_ready $name 1; done
  check "the baseline is gone" equal "found:" "found:$(kubectl -n kube-system get configmap sealift-workloads --ignore-not-found)"
  check "the sandbox image is still pinned" is_pinned w1 $SANDBOX
  kubectl delete deployment lonely picky tied broken
}

addon() {
  local web idle pod
  step "An addon whose way back is refused"
  ctr w1 images tag --force $BUSYBOX $ADOPTED
  must "version 1 runs" start_away_from cp1 web $ADOPTED
  deployment idle $BUSYBOX '.replicas = 0' | lab on cp1 kubectl apply -f -
  {
    deployment web $BUSYBOX "$NEVER_READY"
    deployment idle $BUSYBOX '.replicas = 0 | (.selector.matchLabels, .template.metadata.labels).app = "other"'
  } | jq -s '{apiVersion: "v1", kind: "List", items: .}' >"$WORK/web.json"
  must "the bundle builds" bundle $TO "addons: [{name: web, version: '2', namespace: default, manifests: [web.json]}]"
  lab on cp1 kubectl apply -f - <<EOF
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-way-back}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments]}]}
  validations:
    - expression: "object.spec.template.spec.containers[0].image != '$ADOPTED' || oldObject.spec.template.spec.containers[0].image == '$ADOPTED'"
      message: "spec.template: field is immutable"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-way-back}
spec: {policyName: no-way-back, validationActions: [Deny]}
EOF
  web=$(uid_of deployment/web) idle=$(uid_of deployment/idle) pod=$(pods_of -l app=web)
  upgrade 4
  said "Deployment default/idle cannot be changed in place: spec.selector"
  said "--delete-and-recreate web"
  upgrade 1 --health-timeout 20s --skip-check addon-replacements
  said "it cannot be changed in place, and was not deleted"
  check "skipping the check deletes nothing" equal "$idle" "$(uid_of deployment/idle)"
  upgrade 1 --health-timeout 20s --delete-and-recreate web
  said "replacing Deployment default/idle"
  said "the addon is left running"
  said "ValidatingAdmissionPolicy 'no-way-back'"
  check "the policy's words delete nothing" equal "$web" "$(uid_of deployment/web)"
  check "the old pod still runs" equal "$pod" "$(pods_of -l app=web)"
  check "what was replaced is back" equal idle "$(kubectl get deployment idle -o 'jsonpath={.spec.selector.matchLabels.app}')"
  check "the adopted image is pinned" is_pinned w1 $ADOPTED
}

is_down() { ! kubectl get --raw /readyz --request-timeout=5s; }

# lose NODE PATTERN: the images whose names match, under all their names.
lose() {
  local digests
  digests=$(ctr "$1" images list | awk -v pattern="$2" '$1 ~ pattern { print "target.digest==" $3 }')
  # shellcheck disable=SC2046,SC2086  # Names and filters are words.
  ctr "$1" images delete $(ctr "$1" images list --quiet $digests)
}

outage() {
  step "A control-plane node that has lost its images"
  lose cp1 '/kube-apiserver:|/pause:'
  lose w1 /kube-proxy:
  ctr cp1 tasks kill --signal SIGKILL "$(ctr cp1 tasks list --quiet |
    grep -Fx -f <(ctr cp1 containers list --quiet 'labels."io.kubernetes.container.name"==kube-apiserver'))"
  sleep 15
  must "the API server stays down" is_down
  for node in w1 cp1; do
    installer $node 0 stage $BUNDLE
    said "going by this node's own files" $node
  done
  check "w1 has kube-proxy again" is_pinned w1 registry.k8s.io/kube-proxy:v$TO
  check "the API server is back" eventually 360 kubectl get --raw /readyz
}

begin $FROM $TO
[[ $# == 0 ]] || PARTS=("$@")
must "the bundle builds" bundle $FROM
cluster_up $FROM cp1 w1
for node in cp1 w1; do must "first contact on $node" first_contact $node; done
for part in "${PARTS[@]}"; do "$part"; done
