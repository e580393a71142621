# One node: a runc container with systemd, containerd and sshd.
# shellcheck shell=bash

# The kubelet writes these, and they are machine-wide. On a node, files lie over them.
SHADOWED_SYSCTLS=(
  vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000
)

lab_runc() { runc --root "$STATE/run/runc" "$@" 8>&- 9>&-; }

require_node() { [[ -f $CLUSTER/$1/name ]] || die "there is no node '$1' in the lab"; }

lab_name() { cat "$CLUSTER/$1/name"; }

lab_on() {
  local env=()
  [[ $1 != cp* ]] || env=(-e KUBECONFIG=/etc/kubernetes/admin.conf)
  lab_runc exec "${env[@]}" "$@"
}

furnish_system() {
  local node=$1 root=$CLUSTER/$1/rootfs unit
  echo "$node" >"$root/etc/hostname"
  printf '127.0.0.1 localhost\n%s %s\n' "$(lab_address "$node")" "$node" >"$root/etc/hosts"
  rm -f "$root/etc/resolv.conf"
  echo "nameserver $NET.1" >"$root/etc/resolv.conf"
  tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
  # These would reach the host's kernel or console, or are noise.
  for unit in systemd-{sysctl,modules-load,binfmt,pstore}.service sys-kernel-{debug,tracing}.mount \
    console-getty.service getty.target {apt-daily,apt-daily-upgrade,fstrim}.timer; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
  done
}

# Root on a control plane may log in to every node. Workers hold no key.
furnish_ssh() {
  local root=$CLUSTER/$1/rootfs
  rm -f "$root"/etc/ssh/ssh_host_*
  install -m 600 "$CLUSTER/$1/host_key" "$root/etc/ssh/ssh_host_ed25519_key"
  echo "HostKey /etc/ssh/ssh_host_ed25519_key" >"$root/etc/ssh/sshd_config.d/lab.conf"
  install -d -m 700 "$root/root/.ssh"
  install -m 600 "$CLUSTER/id_ed25519.pub" "$root/root/.ssh/authorized_keys"
  [[ $1 != cp* ]] || install -m 600 -t "$root/root/.ssh" "$CLUSTER"/{id_ed25519,known_hosts}
}

furnish_unpackaged() {
  local root=$CLUSTER/$1/rootfs units=$CLUSTER/$1/rootfs/etc/systemd/system
  cp "$FETCHED/v$VERSION"/kube{adm,let,ctl} "$root/usr/bin/"
  ! older_than "$VERSION" 31 || crictl_for "$VERSION" | install /dev/stdin "$root/usr/bin/crictl"
  cat >"$units/kubelet.service" <<'E'
[Unit]
After=containerd.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStartPre=/usr/bin/mount --make-rshared /
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
E
  ln -s ../kubelet.service "$units/multi-user.target.wants/"
}

# What an administrator has put on a node before `kubeadm init`.
furnish_kubernetes() {
  local node=$1 root=$CLUSTER/$1/rootfs plugins=/usr/lib/cni
  if is_blank "$node"; then
    share_mounts "$root"
  elif [[ -n $(format_of "$node") ]]; then
    furnish_packaged "$node"
    plugins=/opt/cni/bin
  else
    furnish_unpackaged "$node"
  fi
  mkdir -p "$root/etc/cni/net.d"
  cat >"$root/etc/containerd/config.toml" <<E
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$(name_in_cluster "$(grep /pause: <<<"$IMAGES")")"
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "$plugins"
E
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<E
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipMasq": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni", "subnet": "$(pod_subnet "$node")", "routes": [{"dst": "0.0.0.0/0"}]}}]}
E
  ln -sf /dev/null "$root/etc/systemd/system/etcd.service"
}

write_runc_spec() {
  local node=$1 dir=$CLUSTER/$1 setting path init=
  mkdir -p "$dir/shadow"
  for setting in "${SHADOWED_SYSCTLS[@]}"; do
    path=${setting%=*}
    echo "${setting#*=}" >"$dir/shadow/${path##*/}"
    init+="mount --bind /run/shadow/${path##*/} /proc/sys/$path; "
  done
  jq -n -f "$HERE/runc-spec.jq" --arg node "$node" --arg id "$PREFIX-$node" --arg dir "$dir" --arg media "$STATE/media" \
    --arg init "${init}exec /sbin/init" --arg caps "$(setpriv --dump | sed -n 's/^Capability bounding set: //p')" \
    --args "$dir"/volumes/* >"$dir/config.json"
}

lab_boot() {
  local node=$1
  ! lab_on "$node" true </dev/null 2>/dev/null || die "$node is running already"
  lab_crash "$node"
  plug "$node"
  lab_runc run -d --bundle "$CLUSTER/$node" "$node" </dev/null >>"$STATE/log/$node.log" 2>&1 ||
    die "$node did not start: see $STATE/log/$node.log"
  retry 60 lab_on "$node" sh -c 'systemctl is-active containerd && systemctl is-active ssh' </dev/null ||
    die "$node did not boot: try 'lab on $node journalctl -b'"
}

# Every process dies at once. Mounts, /run, /tmp, routes and firewall rules are lost; the disks stay.
# The node leaves the bridge first, so that peers meet silence rather than closed connections.
lab_crash() {
  ip -n "$HUB" link set "$1" nomaster 2>/dev/null || true
  [[ ! -d $STATE/run/runc/$1 ]] || retry 60 lab_runc delete -f "$1" || lab_runc delete -f "$1"
  unplug "$1"
}

create_node() {
  local node=$1 image
  : >"$STATE/log/$node.log"
  create_disks "$node"
  furnish_system "$node"
  furnish_ssh "$node"
  if [[ $node == etcd* ]]; then furnish_etcd "$node"; else furnish_kubernetes "$node"; fi
  write_runc_spec "$node"
  ! is_blank "$node" || return 0
  lab_boot "$node"
  [[ -z $(format_of "$node") ]] || install_packages "$node"
  for image in $IMAGES; do
    if runs_image "$node" "$image"; then import_image "$node" "$image"; fi
  done
}
