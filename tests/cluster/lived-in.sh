#!/usr/bin/env bash
# A cluster that was edited by hand goes through five minors from one bundle, by the README's steps, and keeps every edit.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.29.4 HOPS=(1.30.3 1.31.4 1.32.3 1.33.4 1.34.3) TO=1.34.3
AUDIT_LOG=/var/log/kubernetes/audit.log
PASSWORD=correct-horse-$RANDOM
export INSTALLER_TIMEOUT=5400

# As the Kubernetes manual has one do it: flags, mounts and volumes go straight into the manifest.
edit_api_server() {
  local kubernetes
  kubernetes=$(disk_of cp1)/etc/kubernetes
  mkdir -p "$kubernetes/site"
  printf 'apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]\n' >"$kubernetes/site/audit.yaml"
  jq -n --arg secret "$(openssl rand -base64 32)" '{apiVersion: "apiserver.config.k8s.io/v1", kind: "EncryptionConfiguration",
    resources: [{resources: ["secrets"], providers: [{aescbc: {keys: [{name: "site", $secret}]}}, {identity: {}}]}]}' >"$kubernetes/site/encryption.yaml"
  sed -e "/^    - kube-apiserver$/a\\    - --audit-policy-file=/etc/kubernetes/site/audit.yaml\n    - --audit-log-path=$AUDIT_LOG" \
    -e "/^    - --etcd-servers=/a\\    - --encryption-provider-config=/etc/kubernetes/site/encryption.yaml  # since the audit" \
    -e "/^    volumeMounts:/a\\    - {name: site, mountPath: /etc/kubernetes/site, readOnly: true}\n    - {name: audit, mountPath: ${AUDIT_LOG%/*}}" \
    -e "/^  volumes:/a\\  - {name: site, hostPath: {path: /etc/kubernetes/site}}\n  - {name: audit, hostPath: {path: ${AUDIT_LOG%/*}, type: DirectoryOrCreate}}" \
    "$kubernetes/manifests/kube-apiserver.yaml" >"$kubernetes/edited"
  mv "$kubernetes/edited" "$kubernetes/manifests/kube-apiserver.yaml"
  eventually 180 audits
  kubectl create secret generic site --from-literal "password=$PASSWORD"
}

edit_kubelet() { on w1 sh -c 'echo "maxPods: 42" >>/var/lib/kubelet/config.yaml && systemctl restart kubelet'; }

add_stub_zone() {
  kubectl -n kube-system get configmap coredns -o json |
    jq '.data.Corefile += "site.example:53 {\n    hosts {\n       198.51.100.77 db.site.example\n    }\n}\n"' | lab on cp1 kubectl replace -f -
  kubectl -n kube-system delete pod -l k8s-app=kube-dns --wait=false
}

deploy_with_budget() {
  deploy workload 2
  kubectl create poddisruptionbudget workload --selector app=workload --min-available 1
}

audits() {
  local name=probe-$RANDOM$RANDOM
  kubectl create configmap "$name"
  on cp1 grep -q "$name" $AUDIT_LOG
}

# encrypted NAME: in etcd, and readable through the API.
encrypted() {
  local pki=/etc/kubernetes/pki/etcd
  equal "$PASSWORD" "$(kubectl get secret "$1" -o 'jsonpath={.data.password}' | base64 -d)"
  on cp1 etcdctl --cacert $pki/ca.crt --cert $pki/server.crt --key $pki/server.key get "/registry/secrets/default/$1" >"$WORK/stored"
  grep -aq k8s:enc:aescbc:v1:site "$WORK/stored"
}

max_pods() { equal "110 42" "$(kubectl get nodes cp1 w1 -o 'jsonpath={.items[*].status.capacity.pods}')"; }
resolves() { on w1 busybox nslookup -type=a "$1" 10.96.0.10 | grep -wF "$2"; }

has_every_edit() {
  check "the API server writes its audit log" eventually 20 audits
  check "the Secret is encrypted, and readable" encrypted site
  check "w1 alone has its maxPods" eventually 60 max_pods
  check "the stub zone answers" eventually 120 resolves db.site.example 198.51.100.77
  check "and so does the hosts block of the main zone" eventually 30 resolves hub.lab 198.51.100.1
  check "the Deployment runs" eventually 60 deployment_ready workload 2
}

# Nothing else may be found, and no file but those that were edited may be named.
finds_just_the_edits() {
  plan 4 "${LAB_FLAGS[@]}"
  equal "hand-edits cp1 kube-apiserver.yaml hand-edits w1 config.yaml" \
    "$(jq -r '.findings[] | "\(.check) \(.node) \(.message | split(":")[0] | split("/") | last)"' "$WORK/plan.json" | sort | xargs)" ||
    { jq .findings "$WORK/plan.json"; return 1; }
}

adopt() { on cp1 sh -ec "cd /root; $(awk '/<!-- adopt -->/ { marked = 1 } marked && /^sudo / { print substr($0, 6) } marked && /^```$/ { exit }' \
  "$REPO/README.md" | sed '/config apply/s/$/ --yes/')"; }

begin $FROM "${HOPS[@]}"
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle prod
cluster_up $FROM cp1 w1

step "Living in it"
must "the API server gets an audit log and encryption" edit_api_server
must "w1's kubelet gets another maxPods" edit_kubelet
must "CoreDNS gets a stub zone" add_stub_zone
must "a Deployment with a budget runs" deploy_with_budget
has_every_edit

step "Planning"
carry prod
for node in cp1 w1; do must "first contact on $node" first_contact $node; done
must "preflight names the two edited files" finds_just_the_edits
must "the README's lines adopt the edits" adopt
must "and then it finds nothing" plan 0 "${LAB_FLAGS[@]}"

step "Upgrading; logs are $WORK/cp1.log and w1.log"
start_sampler
for node in w1 cp1; do start_upgrade $node; done
finish_installers

step "Checking the cluster"
check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
check "every kube-system pod is Ready on its new image" system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $TO
has_every_edit
check "a new Secret can be made" kubectl create secret generic later --from-literal "password=$PASSWORD"
check "and is encrypted too" encrypted later
check "no node has drifted from the configuration" on cp1 sealift-node config diff --cluster
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
check "the sampler saw the API server at every version" sampled cp1 kube-apiserver $FROM "${HOPS[@]}"

step "Rolling back to the start"
roll_back cp1 0 --cluster --hop "${HOPS[0]}"
check "both nodes are Ready and schedulable at v$FROM" nodes_ready $FROM
has_every_edit
