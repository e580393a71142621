# A node that is a runc container, on the host's kernel.
# shellcheck shell=bash

# The kubelet writes these, and they are machine-wide. On a node, files lie over them.
SHADOWED_SYSCTLS=(
  vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000
)

host_has_cgroup_v2() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

# On cgroup v2, a node keeps its controllers only if the host's systemd has delegated them.
is_delegated() { host_has_cgroup_v2 && [[ -d /run/systemd/system ]]; }

lab_runc() {
  local flags=()
  ! is_delegated || flags=(--systemd-cgroup)
  runc --root "$STATE/run/runc" "${flags[@]}" "$@" 8>&- 9>&-
}

write_runc_spec() {
  local node=$1 dir=$CLUSTER/$1 setting path init='' cgroup=$PREFIX-$1
  ! is_delegated || cgroup=machine.slice:$PREFIX:$node
  mkdir -p "$dir/shadow"
  for setting in "${SHADOWED_SYSCTLS[@]}"; do
    path=${setting%=*}
    echo "${setting#*=}" >"$dir/shadow/${path##*/}"
    init+="mount --bind /run/shadow/${path##*/} /proc/sys/$path; "
  done
  jq -n -f "$HERE/runc-spec.jq" --arg node "$node" --arg id "$PREFIX-$node" --arg dir "$dir" --arg media "$STATE/media" \
    --arg init "${init}exec /sbin/init" --arg caps "$(setpriv --dump | sed -n 's/^Capability bounding set: //p')" \
    --arg cgroup "$cgroup" --args "$dir"/volumes/* >"$dir/config.json"
}

cgroup_driver() { if host_has_cgroup_v2; then echo systemd; else echo cgroupfs; fi; }

# container_containerd_config NODE PAUSE_IMAGE CNI_DIR
container_containerd_config() {
  cat <<E
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$2"
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$3"
E
  [[ $(cgroup_driver) == cgroupfs ]] || cat <<E
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = {SystemdCgroup = true}
E
}

container_on() { lab_runc exec "$@"; }

container_create() {
  create_disks "$1"
  furnish "$1"
  # kubeadm reads the kernel's configuration, and the kernel is the host's.
  [[ ! -f /boot/config-$(uname -r) ]] || cp "/boot/config-$(uname -r)" "$CLUSTER/$1/rootfs/boot/"
  write_runc_spec "$1"
}

container_start() {
  sync_disks "$1"
  plug "$1"
  lab_runc run -d --bundle "$CLUSTER/$1" "$1" </dev/null >>"$STATE/log/$1.log" 2>&1 ||
    die "$1 did not start: see $STATE/log/$1.log"
  retry 300 has_booted "$1" || die "$1 did not boot: try 'lab on $1 journalctl -b'"
}

container_exists() { [[ -d $STATE/run/runc/$1 ]]; }

container_kill() { ! container_exists "$1" || retry 60 lab_runc delete -f "$1" || lab_runc delete -f "$1"; }

# The disks stop before the processes die, since the end of a pod's mounts would sync them.
# Frozen meanwhile, no process sees a disk fail.
container_crash() {
  container_exists "$1" || return 0
  lab_runc pause "$1" 2>/dev/null || true
  stop_disks "$1"
  container_kill "$1"
  remount_disks "$1"
}

container_remove() {
  container_kill "$1"
  unmount_disks "$1"
}
