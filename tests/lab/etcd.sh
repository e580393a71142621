# External etcd: one member with client certificates, on a machine that is no Kubernetes node.
# shellcheck shell=bash

ETCD_PKI=$CLUSTER/etcd-pki

# certificate NAME OPENSSL_FLAG...
certificate() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj "/CN=$1" \
    -keyout "$ETCD_PKI/$1.key" -out "$ETCD_PKI/$1.crt" "${@:2}" 2>"$STATE/log/openssl.log" ||
    die "openssl failed: see $STATE/log/openssl.log"
}

make_etcd_certificates() {
  local leaf=(-CA "$ETCD_PKI/ca.crt" -CAkey "$ETCD_PKI/ca.key" -addext basicConstraints=CA:FALSE)
  mkdir "$ETCD_PKI"
  certificate ca
  certificate server "${leaf[@]}" -addext "subjectAltName=IP:$(lab_address etcd1)"
  certificate apiserver-etcd-client "${leaf[@]}"
}

etcd_url() { echo "https://$(lab_address etcd1):2379"; }

furnish_etcd() {
  local root=$CLUSTER/$1/rootfs
  install -D -m 644 -t "$root/etc/etcd" "$ETCD_PKI"/{ca.crt,server.crt,server.key}
  cat >"$root/etc/default/etcd" <<E
ETCD_LISTEN_CLIENT_URLS=$(etcd_url)
ETCD_ADVERTISE_CLIENT_URLS=$(etcd_url)
ETCD_CLIENT_CERT_AUTH=true
ETCD_TRUSTED_CA_FILE=/etc/etcd/ca.crt
ETCD_CERT_FILE=/etc/etcd/server.crt
ETCD_KEY_FILE=/etc/etcd/server.key
E
}

# Only cp1 needs the client's files: kubeadm hands them to the control-plane nodes that join.
use_external_etcd() {
  local pki=/etc/kubernetes/pki
  install -D -m 644 -t "$CLUSTER/cp1/rootfs$pki/etcd" "$ETCD_PKI/ca.crt"
  cp "$ETCD_PKI"/apiserver-etcd-client.{crt,key} "$CLUSTER/cp1/rootfs$pki/"
  cat <<E
etcd:
  external:
    endpoints: ["$(etcd_url)"]
    caFile: $pki/etcd/ca.crt
    certFile: $pki/apiserver-etcd-client.crt
    keyFile: $pki/apiserver-etcd-client.key
E
}
