#!/usr/bin/env bash
# The lab's container nodes on a host with cgroup v2 and systemd. That host is the lab's virtual machine.
# Emulation is too slow for a control-plane node, so the node's kubelet runs a static pod by itself.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

VERSION=1.33.4
INNER=/srv/lab # LAB_DIR in the virtual machine

# The inner lab takes the outer one's source for upstream, and has all that it needs before the machine boots.
settings() { echo LAB_NAME= LAB_SOURCE=upstream "LAB_UPSTREAM_BINARIES=$LAB_BINARIES" "LAB_UPSTREAM_REGISTRY=$LAB_REGISTRY"; }

# shellcheck disable=SC2046  # One word for each setting.
furnish_host() {
  local root
  root=$(disk_of w2)
  mkdir -p "$root$INNER" "$root/srv/repo/tests/cluster"
  cp -a "$LAB_DIR/rootfs" "$root$INNER/"
  env $(settings) LAB_DIR="$root$INNER" "$REPO/tests/lab/lab" fetch $VERSION
  cp -r "$REPO/tools" "$root/srv/repo/"
  cp -r "$REPO/tests/lab" "$root/srv/repo/tests/"
  cp "$REPO/tests/cluster/skew" "$root/srv/repo/tests/cluster/"
  # A contributor's machine is not a hardened one.
  sed -i 's/^SELINUX=.*/SELINUX=disabled/' "$root/etc/selinux/config"
  rm "$root/etc/systemd/system/multi-user.target.wants/fapolicyd.service"
}

# shellcheck disable=SC2046
inner() { lab on w2 env $(settings) LAB_DIR=$INNER /srv/repo/tests/lab/lab "$@"; }
on_node() { inner on cp1 "$@" </dev/null; }

# With the configuration that `kubeadm init` would give the kubelet, and no API server to report to.
start_kubelet() {
  jq -n --arg image "$BUSYBOX" '{apiVersion: "v1", kind: "Pod", metadata: {name: "limited"}, spec: {containers: [{
    name: "main", $image, command: ["busybox", "sleep", "86400"], resources: {limits: {memory: "64Mi", cpu: "500m"}}}]}}' |
    inner on cp1 install -D /dev/stdin /etc/kubernetes/manifests/limited.json
  # shellcheck disable=SC2016  # The node's shell expands this.
  on_node sh -ec 'for phase in "certs ca" "kubeconfig kubelet" kubelet-start; do kubeadm init phase $phase --config /root/kubeadm.yaml; done
    sync -f /'
}

# Seen from the host: the pod lies in systemd's slice for pods, inside the node's own scope, and has its limits.
pod_is_limited() {
  local cgroup
  # shellcheck disable=SC2016
  cgroup=$(on w2 sh -ec 'cut -d: -f3 "/proc/$(pgrep -fx "busybox sleep 86400")/cgroup"')
  [[ $cgroup == /machine.slice/sealift-lab-cp1.scope/kubepods.slice/* ]] || die "its cgroup is $cgroup"
  equal "67108864 50000 100000" "$(on w2 cat "/sys/fs/cgroup$cgroup"/{memory,cpu}.max | xargs)"
}

sampler_sees_kubelet() {
  on w2 timeout 60 /srv/repo/tests/cluster/skew sample >"$WORK/skew.log" || true
  contains "cp1 kubelet $VERSION" "$WORK/skew.log"
}

# A cut can empty CNI's record of a young pod, and containerd 1.7 then never restarts the pod. sealift-node mends that,
# but does not run here.
survives_a_cut() {
  on_node sync -f /var/lib/cni
  inner crash cp1 </dev/null
  inner boot cp1 </dev/null
  eventually 600 pod_is_limited
}

leaves_nothing() {
  inner down </dev/null
  equal "left:" "left:$(on w2 sh -c 'losetup; ip netns; systemctl list-units --no-legend "sealift-lab*"')"
}

begin $VERSION
cluster_up --bare --vm w2 --blank w2 $VERSION cp1 w2
must "the virtual machine gets a lab of its own" furnish_host
lab boot w2
must "it has cgroup v2" equal cgroup2fs "$(on w2 stat -fc %T /sys/fs/cgroup)"

step "A container node inside it"
must "the node boots and imports its images" inner up --bare $VERSION cp1 </dev/null
must "its kubelet starts" start_kubelet
must "a pod runs with its limits, under the systemd driver" eventually 600 pod_is_limited
on w2 systemctl daemon-reload
check "a reload of the host's systemd takes no controller away" pod_is_limited
check "the skew sampler finds the kubelet" sampler_sees_kubelet
check "the pod comes back after a power cut" survives_a_cut
check "lab down leaves no loop device, namespace or scope" leaves_nothing
