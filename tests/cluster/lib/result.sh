# What an upgrade leaves, without what differs between any two clusters: keys, serial numbers and times.
# shellcheck shell=bash

# Reads PEM. The lifetime is in days from now, so it shows whether the certificate was renewed.
certificate_facts() {
  local pem ends
  pem=$(cat)
  openssl x509 -noout -subject -issuer -ext subjectAltName,keyUsage,extendedKeyUsage <<<"$pem" 2>/dev/null
  ends=$(openssl x509 -noout -enddate <<<"$pem")
  echo "lasts $((($(date -d "${ends#*=}" +%s) - EPOCHSECONDS + 43200) / 86400)) days"
}

# files_of NODE
files_of() {
  local root file
  root=$(disk_of "$1")
  for file in "$root"/etc/kubernetes/{manifests/*,*.conf,pki/*.crt,pki/etcd/*.crt} "$root"/var/lib/kubelet/{*.yaml,*.env}; do
    [[ -f $file ]] || continue
    echo "== $1 ${file#"$root"} $(stat -c %a "$file")"
    case $file in
      *.crt)
        certificate_facts <"$file"
        if [[ $file -nt $root/etc/kubernetes/pki/ca.crt && $file -nt $root/usr/bin/kubeadm ]]; then echo renewed; fi ;;
      *.conf)
        # With a load balancer, kubeadm points a kubelet at its own node, and sealift keeps the site's choice.
        sed -E -e 's/(-data:).*/\1/' -e "$([[ $file != */kubelet.conf ]] || echo /server:/d)" "$file"
        if grep -q client-certificate-data "$file"; then
          sed -n 's/^ *client-certificate-data: //p' "$file" | base64 -d | certificate_facts
          if [[ $file -nt $root/usr/bin/kubeadm ]]; then echo renewed; fi
        fi ;;
      *) cat "$file" ;;
    esac
  done
}

stock_result() {
  local node
  for node in $(lab nodes); do files_of "$node"; done
  kubectl -n kube-system get configmap kubeadm-config kubelet-config kube-proxy -o json | jq -r '.items[] | .metadata.name, .data[]'
}
