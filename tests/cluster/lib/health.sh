# What a healthy cluster looks like; all for `check`.
# shellcheck shell=bash

# nodes_ready VERSION: every node of the lab is Ready, schedulable, and at that version.
nodes_ready() {
  local node
  equal "$(for node in $(lab nodes); do echo "$(lab name "$node") v$1 Ready=True cordoned=false"; done | sort)" \
    "$(kubectl get nodes -o json | jq -r '.items[] | [.metadata.name, .status.nodeInfo.kubeletVersion,
      "Ready=" + (.status.conditions[] | select(.type == "Ready").status),
      "cordoned=\(.spec.unschedulable // false)"] | join(" ")' | sort)"
}

# node_is NAME VERSION [STATUS]: the status of its Ready condition, by default True.
node_is() {
  equal "v$2 ${3:-True}" \
    "$(kubectl get node "$1" -o 'jsonpath={.status.nodeInfo.kubeletVersion} {.status.conditions[?(@.type=="Ready")].status}')"
}

# system_pods_ready KUBEADM VERSION [ETCD]: kube-system runs the images which that kubeadm names, or that etcd, and all of it is Ready.
# This holds for a cluster with stacked etcd and the default imageRepository.
system_pods_ready() {
  equal "$("$1" config images list --kubernetes-version "v$2" | sed -e '\|/pause:|d' -e "s|.*/etcd:.*|${3:-&}|" -e 's/$/ Ready=True/' | sort)" \
    "$(kubectl -n kube-system get pods -o json | jq -r '.items[]
      | "\(.spec.containers[].image) Ready=\([.status.conditions[]? | select(.type == "Ready").status][0])"' | sort -u)"
}

# debs_are NODE VERSION [EDITED]: held, whole, and as their database says.
# shellcheck disable=SC2016  # dpkg-query has ${fields} of its own.
debs_are() {
  equal "hi kubeadm $2 hi kubectl $2 hi kubelet $2" \
    "$(on "$1" dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${source:Upstream-Version}\n' kubeadm kubectl kubelet | xargs)"
  equal "kubeadm kubectl kubelet" "$(on "$1" apt-mark showhold | xargs)"
  equal "edited: ${3:-}" "edited: $(on "$1" dpkg --verify | awk '{ print $NF }' | xargs)"
  equal "audit: " "audit: $(on "$1" dpkg --audit)"
  on "$1" apt-get check
}

# deployment_ready NAME REPLICAS
deployment_ready() { equal "$2" "$(kubectl get deployment "$1" -o 'jsonpath={.status.readyReplicas}')"; }

corefile_intact() {
  equal "hosts { 198.51.100.1 hub.lab fallthrough }" \
    "$(kubectl -n kube-system get configmap coredns -o 'jsonpath={.data.Corefile}' | sed -n '/^ *hosts {/,/}/p' | xargs)"
}

# admin_credentials NODE: lists the files that hold the admin's key or the CA's.
admin_credentials() {
  local keys status=0
  keys=$(on cp1 sh -ec "sed -n 's/^ *client-key-data: //p' /etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf
    [ ! -e /etc/kubernetes/pki/ca.key ] || sed -n 2p /etc/kubernetes/pki/ca.key")
  on "$1" grep -rlF -D skip -e "$keys" /etc /root /home /tmp /var/tmp /var/log /var/lib/kubelet /var/lib/sealift || status=$?
  ((status <= 1))
}

no_admin_credentials() {
  local found
  found=$(admin_credentials cp1)
  [[ $found == */admin.conf* ]] || die "the search does not even find admin.conf on cp1"
  found=$(admin_credentials "$1")
  [[ -z $found ]] || die "$1 has credentials in: $found"
}

# Changes whenever a kubelet, a containerd or any container starts or stops.
running_processes() {
  local node
  for node in $(lab nodes); do
    on "$node" systemctl show -p Id -p InvocationID kubelet containerd
    on "$node" ctr -n k8s.io tasks list | sort | tr -s ' '
  done
}
