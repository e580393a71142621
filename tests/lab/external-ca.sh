# A cluster whose certificates were issued elsewhere: no node has the key of a CA.
# shellcheck shell=bash

signs_nothing() {
  lab_on cp1 kubectl -n kube-system get pod "kube-controller-manager-$(lab_name "$1")" -o json </dev/null |
    jq -e '(.spec.containers[0].command | index("--cluster-signing-key-file=")) and .status.containerStatuses[0].ready'
}

# The nodes have joined by then, which takes a signer. Without ca.key, kubeadm leaves the controller manager's two flags empty.
remove_ca_keys() {
  local node
  for node in $(control_planes); do
    lab_on "$node" sh -ec 'cd /etc/kubernetes
      sed -E "s/(--cluster-signing-(cert|key)-file=).*/\1/" manifests/kube-controller-manager.yaml >edited.yaml
      chmod 600 edited.yaml
      mv edited.yaml manifests/kube-controller-manager.yaml
      rm -f pki/ca.key pki/front-proxy-ca.key pki/etcd/ca.key' </dev/null
  done
  kubectl -n kube-system delete secret kubeadm-certs </dev/null
  for node in $(control_planes); do
    retry 180 signs_nothing "$node" || die "the controller manager on $node did not start without ca.key"
  done
}
