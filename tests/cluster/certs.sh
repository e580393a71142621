#!/usr/bin/env bash
# Certificates on three control-plane nodes and a worker: renewal under load, an external CA, two kinds of expiry, and a
# rotation of the CAs with a power cut. Arguments name the parts to run; by default all.
# shellcheck source-path=SCRIPTDIR disable=SC2016  # The nodes' shells and jq expand what is in single quotes.
source "$(dirname "$0")/lib.sh"

VERSION=1.33.4
CONTROL_PLANES=(cp1 cp2 cp3) NODES=(cp1 cp2 cp3 w1)
ETC=/etc/kubernetes PKI=/etc/kubernetes/pki KUBELET=/var/lib/kubelet/pki REQUESTS=/var/lib/sealift/certs/requests
MANAGER=$ETC/manifests/kube-controller-manager.yaml
BALANCER=https://198.51.100.1:6443
WATCHER=''

put() { lab on "$1" sh -c 'cat >"$1"' sh "$2"; }
fetch() { mkdir -p "$3"; on "$1" tar -C "$2" -c . | tar -C "$3" -x; }
deliver() { on "$2" sh -c 'rm -rf "$1"; mkdir "$1"' sh "$3"; tar -C "$1" -c . | lab on "$2" tar -C "$3" -x; }
outside() { nsenter --net="$LAB_HUB" "$@"; }
embedded() { sed -n "s/^ *$1-data: //p" | base64 -d; }
refuses() { ! "$@" || die "this should have failed: $*"; }
served() { { outside openssl s_client -connect "$(lab address "$1"):$2" </dev/null 2>/dev/null || true; } | openssl x509; }
healthy() { eventually 180 nodes_ready $VERSION; eventually 180 system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $VERSION; }
report() { on cp1 sealift-node certs check --cluster --output json >"$WORK/$1.json"; }

# certs NODE CODE ARGUMENT...
certs() {
  start_installer "$1" certs "${@:3}"
  await_installer "$1"
  must "certs ${*:3} on $1 exits $2" exited "$1" "$2"
}

# credentials NAME: saves admin.conf as it is now.
credentials() {
  local field
  for field in certificate-authority client-certificate client-key; do
    on cp1 cat $ETC/admin.conf | embedded $field >"$WORK/$1.$field"
  done
}

# status_for TRUST IDENTITY URL: the HTTP status, or 000 if TLS fails.
status_for() {
  outside curl -s --noproxy '*' --max-time 10 -o /dev/null -w '%{http_code}\n' --cacert "$WORK/$1.certificate-authority" \
    --cert "$WORK/$2.client-certificate" --key "$WORK/$2.client-key" "$3" "${@:4}" || true
}

watch_api() {
  credentials watcher
  while true; do
    status_for watcher watcher $BALANCER/api/v1/namespaces/default
    sleep 0.5
  done >"$WORK/api.log" &
  WATCHER=$!
}

# A request that is under way on a server when it stops may be lost. The next must be answered.
api_stayed_up() {
  kill "$WATCHER"
  wait "$WATCHER" || true
  echo "        $(grep -c 200 "$WORK/api.log") of $(wc -l <"$WORK/api.log") requests were answered"
  check "the API never failed twice in a row" awk '$1 != 200 && failed { exit 1 } { failed = $1 != 200 } END { if (NR < 20) exit 1 }' "$WORK/api.log"
}

# sign CA REQUEST FLAG...: as somebody else's CA would. CA is a path without its extension.
sign() {
  : >"$WORK/index"
  openssl ca -batch -notext -preserveDN -outdir "$WORK/issued" -config <(printf '%s\n' '[ca]' default_ca=it '[it]' \
    "database=$WORK/index" rand_serial=yes default_md=sha256 policy=any copy_extensions=copy '[any]') \
    -cert "$1.crt" -keyfile "$1.key" -in "$2" "${@:3}" 2>"$WORK/openssl.log" || { cat "$WORK/openssl.log" >&2; return 1; }
}

# expired CA CERTIFICATE KEY [FLAG]: the same certificate, from years ago.
expired() {
  openssl x509 -x509toreq -copy_extensions copyall -in "$2" -signkey "$3" -out "$WORK/old.csr"
  sign "$1" "$WORK/old.csr" -startdate 20200101000000Z -enddate 20210101000000Z "${@:4}"
}

# forget_site [EXPIRED_CA]: every certificate has expired, and the power has been off.
forget_site() {
  local node file ca copy
  rm -rf "$WORK/site"
  fetch cp1 $PKI "$WORK/site/cas"
  for node in "${NODES[@]}"; do
    copy=$WORK/site/$node
    fetch "$node" $ETC "$copy"
    for file in "$copy"/pki/{api*,front-proxy-client,etcd/{server,peer,healthcheck-client}}.crt; do
      [[ -f $file ]] || continue
      case ${file#"$copy"} in *etcd*) ca=etcd/ca ;; *front*) ca=front-proxy-ca ;; *) ca=ca ;; esac
      expired "$WORK/site/cas/$ca" "$file" "${file%.crt}.key" | put "$node" "$ETC${file#"$copy"}"
    done
    on "$node" cat $KUBELET/kubelet-client-current.pem >"$WORK/pair"
    { expired "$WORK/site/cas/ca" "$WORK/pair" "$WORK/pair"; openssl pkey -in "$WORK/pair"; } | put "$node" $KUBELET/kubelet-client-current.pem
    for file in "$copy"/*.conf; do
      if grep -q client-key-data "$file"; then
        { embedded client-certificate <"$file"; embedded client-key <"$file"; } >"$WORK/pair"
        sed -i "s|\(client-certificate-data:\) .*|\1 $(expired "$WORK/site/cas/ca" "$WORK/pair" "$WORK/pair" | base64 -w0)|" "$file"
      fi
      [[ -z ${1:-} ]] || sed -i "s|\(certificate-authority-data:\) .*|\1 $(base64 -w0 "$1")|" "$file"
      put "$node" "$ETC/${file##*/}" <"$file"
    done
    [[ -z ${1:-} ]] || put "$node" $PKI/ca.crt <"$1"
  done
  for node in "${NODES[@]}"; do on "$node" sync -f /; lab crash "$node"; done
  for node in "${NODES[@]}"; do lab boot "$node"; done
}

part_renew() {
  step "Renewing while the API is in use"
  must "check --cluster passes" report before
  check "it lists what kubeadm does, and the kubelets' too" jq -e '[.nodes[] | .node as $node | .certificates[]
    | select(.notAfter and .issuer) | "\($node):\(.file | sub(".*/"; ""))"] as $listed | ["cp1:super-admin.conf", "cp2:peer.crt",
    "cp3:front-proxy-ca.crt", "cp3:scheduler.conf", "w1:kubelet.crt", "w1:kubelet-client-current.pem"] - $listed == []' "$WORK/before.json"
  on cp1 install -D $ETC/admin.conf /root/.kube/config
  jq -n --arg image $BUSYBOX --arg path $ETC/admin.conf '{apiVersion: "v1", kind: "Pod", metadata: {name: "vip"}, spec: {
    volumes: [{name: "admin", hostPath: {$path}}], containers: [{name: "main", $image, command: ["busybox", "sleep", "86400"],
    volumeMounts: [{name: "admin", mountPath: "/admin.conf"}]}]}}' | put cp1 $ETC/manifests/vip.yaml
  must "a static pod mounts admin.conf, as kube-vip does" eventually 60 vip_has_admin_conf
  certs cp1 0 renew --cluster --dry-run
  certs cp2 0 renew --yes --within 30d
  report unchanged
  check "a dry run, and --within 30d, change nothing" equal "$(jq -c '[.nodes[].certificates[] | select(.kind != "unused")]' "$WORK/before.json")" \
    "$(jq -c '[.nodes[].certificates[] | select(.kind != "unused")]' "$WORK/unchanged.json")"

  local node port
  for node in "${CONTROL_PLANES[@]}"; do
    for port in 6443 2379 2380 10250; do served "$node" $port >"$WORK/$node-$port.crt"; done
  done
  watch_api
  certs cp1 0 renew --cluster --yes --within 400d
  api_stayed_up
  check "that static pod has the new admin.conf" eventually 60 vip_has_admin_conf
  on cp1 rm $ETC/manifests/vip.yaml
  check "it names the copy of admin.conf" contains "/root/.kube/config is an older copy" "$WORK/cp1.log"
  for node in "${CONTROL_PLANES[@]}"; do check "$node serves new keys under the same names" serves_anew "$node"; done
  report after
  check "every certificate is new but the CAs', with its subject and names" jq -e --slurpfile after "$WORK/after.json" '
    def leaves: [.nodes[].certificates[] | select(.kind == "certificate" or .kind == "kubeconfig")];
    [leaves, ($after[0] | leaves)] | transpose | length > 30
    and all(.[0].fingerprint != .[1].fingerprint and .[0].subject == .[1].subject and .[0].names == .[1].names)' "$WORK/before.json"
  check "kubeadm can still read them" on cp2 kubeadm certs check-expiration
  check "the kubelet's own rotation still has its link" on w1 test -L $KUBELET/kubelet-client-current.pem
  check "the cluster is healthy" healthy
  certs cp1 0 renew --cluster --yes --output json
  check "a rerun has nothing to do" refuses grep -q '"changed": true' "$WORK/cp1.log"
}

vip_has_admin_conf() { cmp <(kubectl exec vip-cp1 -- busybox cat /admin.conf) <(on cp1 cat $ETC/admin.conf); }

serves_anew() {
  local port
  for port in 6443 2379 2380 10250; do
    served "$1" $port >"$WORK/now.crt"
    refuses cmp <(openssl x509 -in "$WORK/now.crt" -noout -pubkey) <(openssl x509 -in "$WORK/$1-$port.crt" -noout -pubkey)
    equal "$(openssl x509 -in "$WORK/$1-$port.crt" -noout -subject -ext subjectAltName)" \
      "$(openssl x509 -in "$WORK/now.crt" -noout -subject -ext subjectAltName)"
  done
}

issued_files() { on cp3 sh -c "cat $PKI/*.* $PKI/etcd/* $ETC/*.conf $KUBELET/kubelet-client-current.pem" | sha256sum; on w1 sha256sum $KUBELET/kubelet.{crt,key}; }

part_external() {
  step "cp3 has external CAs, and w1 a certificate from the company's"
  local request ca before others=(--cluster --skip-node "cp1,cp2" --yes)
  fetch cp3 $PKI "$WORK/vault"
  on cp3 cat $MANAGER >"$WORK/manager.yaml"
  sed 's/\(--cluster-signing-[a-z]*-file=\).*/\1/' "$WORK/manager.yaml" | put cp3 $MANAGER
  on cp3 rm $PKI/{ca,front-proxy-ca,etcd/ca}.key
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=Company -keyout "$WORK/vault/company.key" -out "$WORK/vault/company.crt" 2>/dev/null
  openssl req -newkey rsa:2048 -nodes -subj /CN=w1 -addext subjectAltName=DNS:w1 -keyout "$WORK/w1.key" -out "$WORK/w1.csr" 2>/dev/null
  on w1 cat $KUBELET/kubelet.{crt,key} >"$WORK/w1.own"
  sign "$WORK/vault/company" "$WORK/w1.csr" -days 5 | put w1 $KUBELET/kubelet.crt
  put w1 $KUBELET/kubelet.key <"$WORK/w1.key"
  on w1 systemctl restart kubelet
  before=$(issued_files)

  certs cp3 0 renew "${others[@]}" --within 400d
  check "it says what it has left alone" contains "Not overwritten" "$WORK/cp3.log"
  check "and those files are untouched" equal "$before" "$(issued_files)"
  fetch cp3 $REQUESTS "$WORK/carried"
  check "there are twelve requests, and no key" equal "12 0" "$(find "$WORK/carried" -name '*.csr' | wc -l) $(grep -rl KEY "$WORK/carried" | wc -l)"
  for request in "$WORK"/carried/*/*.csr; do
    case ${request#"$WORK"} in */w1/*) ca=company ;; *etcd*) ca=etcd/ca ;; *front*) ca=front-proxy-ca ;; *) ca=ca ;; esac
    sign "$WORK/vault/$ca" "$request" -days 20 >"${request%.csr}.crt"
  done
  cp "$WORK/vault/company.crt" "$WORK/carried/w1/"
  cp -r "$WORK/carried" "$WORK/faulty"
  sign "$WORK/vault/company" "$WORK/faulty/cp3/apiserver.csr" -days 20 >"$WORK/faulty/cp3/apiserver.crt"
  deliver "$WORK/faulty" cp3 /root/signed
  certs cp3 4 import /root/signed "${others[@]}"
  check "one certificate from the wrong CA is named" contains "does not lead to $PKI/ca.crt" "$WORK/cp3.log"
  check "and none is installed" equal "$before" "$(issued_files)"
  deliver "$WORK/carried" cp3 /root/signed
  certs cp3 0 import /root/signed "${others[@]}"
  check "the API server serves what was signed" cmp "$WORK/carried/cp3/apiserver.crt" <(served cp3 6443)
  check "so does etcd" cmp "$WORK/carried/cp3/etcd-peer.crt" <(served cp3 2380)
  check "and the kubelet on w1" cmp "$WORK/carried/w1/kubelet-server.crt" <(served w1 10250)
  check "no request is left" equal "left: " "left: $(on cp3 find $REQUESTS -type f)"
  certs cp3 4 rotate-ca trust --yes
  check "an external CA is not rotated" contains "does not have the key" "$WORK/cp3.log"

  for ca in ca front-proxy-ca etcd/ca; do lab on cp3 install -m 600 /dev/stdin $PKI/$ca.key <"$WORK/vault/$ca.key"; done
  put cp3 $MANAGER <"$WORK/manager.yaml"
  sed '/PRIVATE KEY/,$d' "$WORK/w1.own" | put w1 $KUBELET/kubelet.crt
  openssl pkey -in "$WORK/w1.own" | put w1 $KUBELET/kubelet.key
  on w1 systemctl restart kubelet
  check "the cluster is healthy" healthy
}

# Nodes still look Ready for a while after their kubelets have gone, but logs come only from one that runs.
works() {
  healthy
  kubectl delete pod -l app=workload --timeout=120s
  kubectl rollout status deployment/workload --timeout=120s
  kubectl logs -n kube-system -l k8s-app=kube-proxy --tail=1
  report now
}

part_by_hand() {
  step "Everything has expired, and there is no ssh"
  local node
  forget_site
  must "the cluster is down" refuses kubectl get nodes --request-timeout=5s
  certs cp2 1 check
  check "check names what has expired" grep -q 'apiserver.crt .*expired at 2021-01-01' "$WORK/cp2.log"
  certs cp1 0 renew --yes
  check "the first control-plane node says what etcd waits for" grep -qE 'no quorum yet.* cp[23], cp[23] ' "$WORK/cp1.log"
  for node in cp2 cp3; do certs $node 0 renew --yes; done
  certs w1 4 renew --yes --within 30d
  check "the worker says how to go on" contains "certs sign" "$WORK/w1.log"
  fetch w1 $REQUESTS "$WORK/stick"
  check "no key leaves it" refuses grep -r KEY "$WORK/stick"
  deliver "$WORK/stick" cp2 /root/stick
  certs cp2 0 sign /root/stick --yes
  fetch cp2 /root/stick "$WORK/stick"
  deliver "$WORK/stick" w1 /root/stick
  certs w1 0 import /root/stick --yes
  must "the cluster is back" works
}

cluster_info() { kubectl -n kube-public get configmap cluster-info -o 'jsonpath={.data.kubeconfig}'; }

part_expired() {
  step "Everything has expired, the cluster CA too, and cp2's kubelet.conf has its certificate embedded"
  fetch cp1 $PKI "$WORK/cas"
  expired "$WORK/cas/ca" "$WORK/cas/ca.crt" "$WORK/cas/ca.key" -selfsign >"$WORK/expired-ca.crt"
  cluster_info | sed "s|\(certificate-authority-data:\) .*|\1 $(base64 -w0 "$WORK/expired-ca.crt")|" |
    jq -Rs '{data: {kubeconfig: .}}' | lab on cp1 kubectl -n kube-public patch configmap cluster-info --patch-file /dev/stdin >/dev/null
  on cp2 sh -ec "kubectl config view --kubeconfig $ETC/kubelet.conf --raw --flatten >/root/flat; cat /root/flat >$ETC/kubelet.conf"
  forget_site "$WORK/expired-ca.crt"
  must "the cluster is down" refuses kubectl get nodes --request-timeout=5s
  certs cp1 1 check --cluster --node "w1=$(lab address w1)"
  check "check --cluster reaches a node that is named" grep -q '^w1, whose clock' "$WORK/cp1.log"
  certs cp1 0 renew --cluster --yes
  must "the cluster is back" works
  check "the CA has its old key and new dates, alike on all nodes" equal "1 $(openssl x509 -in "$WORK/cas/ca.crt" -noout -pubkey)" \
    "$(jq '[.nodes[].certificates[] | select(.file | endswith("pki/ca.crt")).fingerprint] | unique | length' "$WORK/now.json") $(on w1 cat $PKI/ca.crt | openssl x509 -noout -pubkey)"
  check "cluster-info has it" cmp <(cluster_info | embedded certificate-authority) <(on cp1 cat $PKI/ca.crt)
  check "w1 has got no key of a control-plane node" no_admin_credentials w1
}

old_ca_is_refused() {
  local node
  for node in "${CONTROL_PLANES[@]}"; do
    node=$(lab address "$node")
    equal "200 401 000" "$(for pair in "new new" "new old" "old new"; do status_for "${pair% *}" "${pair#* }" "https://$node:6443/api/v1/nodes"; done | xargs)"
    equal "200 000" "$(for pair in new-etcd old-etcd; do status_for new-etcd $pair "https://$node:2379/version"; done | xargs)"
  done
  equal "200 401" "$(for pair in new old; do status_for new $pair "https://$(lab address w1):10250/pods" --insecure; done | xargs)"
}

etcd_credentials() {
  on cp1 cat $PKI/etcd/ca.crt >"$WORK/$1.certificate-authority"
  on cp1 cat $PKI/apiserver-etcd-client.crt >"$WORK/$1.client-certificate"
  on cp1 cat $PKI/apiserver-etcd-client.key >"$WORK/$1.client-key"
}

objects_have_only_the_new_cas() {
  local object=(kubectl -n kube-system get configmap extension-apiserver-authentication -o)
  cmp <(cluster_info | embedded certificate-authority) <(on cp1 cat $PKI/ca.crt)
  cmp <(kubectl get configmap kube-root-ca.crt -o 'jsonpath={.data.ca\.crt}') <(on cp1 cat $PKI/ca.crt)
  cmp <("${object[@]}" 'jsonpath={.data.client-ca-file}') <(on cp1 cat $PKI/ca.crt)
  cmp <("${object[@]}" 'jsonpath={.data.requestheader-client-ca-file}') <(on cp1 cat $PKI/front-proxy-ca.crt)
  refuses grep sealift-ca-rotation <(kubectl -n kube-system get configmaps,secrets,roles,rolebindings)
}

keys_are_nowhere_else() {
  local node key
  key=$(on cp1 sed -n 3p $PKI/ca.key)
  for node in "${CONTROL_PLANES[@]}"; do
    equal $PKI/ca.key "$(on "$node" grep -rlF -D skip -e "$key" /etc /root /tmp /run/sealift /var/log /var/lib/sealift /var/lib/etcd || true)"
  done
  no_admin_credentials w1
}

part_rotate() {
  step "Rotating the CAs: trust both, with an installer on each node"
  local node manager
  credentials old
  etcd_credentials old-etcd
  manager=$(on cp2 sha256sum $MANAGER)
  watch_api
  for node in w1 cp3 cp2 cp1; do start_installer $node certs rotate-ca trust --yes; done
  finish_installers
  api_stayed_up
  check "it says what to hand out" contains "into every kubeconfig" "$WORK/cp1.log"
  check "w1 trusts two CAs" equal 2 "$(on w1 grep -c BEGIN $PKI/ca.crt)"
  check "the new keys have left the cluster" refuses kubectl -n kube-system get secret sealift-ca-rotation
  certs cp1 4 rotate-ca drop --cluster --yes
  certs cp1 4 rotate-ca reissue --dry-run
  check "pods from before are named" contains default/workload- "$WORK/cp1.log"
  kubectl rollout restart deployment/workload >/dev/null
  kubectl rollout status deployment/workload --timeout=120s >/dev/null
  certs cp2 0 renew --yes --within 400d
  check "a renewal in between keeps both CAs" equal 2 "$(on cp2 cat $ETC/scheduler.conf | embedded certificate-authority | grep -c BEGIN)"

  step "Reissue, with a power cut on the leader"
  start_installer cp1 certs rotate-ca reissue --cluster --yes
  must "cp1 begins to replace its files" timeout 300 sh -c 'until [ -e "$1" ]; do sleep 0.02; done' sh "$(disk_of cp1)/var/lib/sealift/certs/pending.json"
  power_cut cp1
  check "the cut came in the middle" on cp1 test -e /var/lib/sealift/certs/pending.json
  certs cp1 0 rotate-ca reissue --cluster --yes
  check "the old credentials still work" equal 200 "$(credentials new; status_for new old $BALANCER/api/v1/nodes)"

  step "Drop the old CAs"
  watch_api
  certs cp1 0 rotate-ca drop --cluster --yes
  api_stayed_up
  credentials new
  etcd_credentials new-etcd
  check "API servers, etcd and the kubelet refuse the old CAs" old_ca_is_refused
  check "the cluster's objects have only the new" objects_have_only_the_new_cas
  check "the hash that it names is the CA's" contains "sha256:$(on cp1 cat $PKI/ca.crt | openssl x509 -noout -pubkey | openssl pkey -pubin -outform der | sha256sum | cut -c-64)" "$WORK/cp1.log"
  check "cluster-info is signed for the token" eventually 60 is_signed_for_the_token
  check "the controller manager's manifest is as it was" equal "$manager" "$(on cp2 sha256sum $MANAGER)"
  check "the new key is in no log, record or etcd, nor on the worker" keys_are_nowhere_else
  check "all nodes are Ready, and run pods" works
  certs cp1 0 rotate-ca drop --cluster --yes
  check "a rerun has nothing to do" contains "nothing to do" "$WORK/cp1.log"
}

# As `kubeadm join` checks it: a detached JWS, keyed with the lab's bootstrap token.
is_signed_for_the_token() {
  local jws
  jws=$(kubectl -n kube-public get configmap cluster-info -o 'jsonpath={.data.jws-kubeconfig-abcdef}')
  equal "${jws##*.}" "$(printf %s.%s "${jws%%.*}" "$(cluster_info | basenc --base64url -w0 | tr -d =)" |
    openssl dgst -sha256 -hmac 0123456789abcdef -binary | basenc --base64url | tr -d =)"
}

begin $VERSION
mkdir "$WORK/issued"
cluster_up --load-balancer $VERSION "${NODES[@]}"
for node in "${NODES[@]}"; do lab on "$node" install /dev/stdin /usr/local/bin/sealift-node <"$SEALIFT-node"; done
[[ -n $REUSED ]] || must "a Deployment runs" deploy workload 2
(($#)) || set -- renew external by_hand expired rotate
for part; do "part_$part"; done
