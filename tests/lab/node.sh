# One node: a container or a virtual machine, with systemd, containerd and sshd.
# shellcheck shell=bash

require_node() { [[ -f $CLUSTER/$1/name ]] || die "there is no node '$1' in the lab"; }

lab_name() { cat "$CLUSTER/$1/name"; }

is_vm() { [[ -e $CLUSTER/$1/vm ]]; }

# machine ACTION NODE [ARGUMENT...]: create, start, on, crash and so on, as the node's kind does it.
machine() { if is_vm "$2"; then "vm_$1" "${@:2}"; else "container_$1" "${@:2}"; fi; }

lab_on() {
  local env=()
  [[ $1 != cp* ]] || env=(env KUBECONFIG=/etc/kubernetes/admin.conf)
  machine on "$1" "${env[@]}" "${@:2}"
}

furnish_system() {
  local node=$1 root=$CLUSTER/$1/rootfs unit
  echo "$node" >"$root/etc/hostname"
  printf '127.0.0.1 localhost\n%s %s %s\n' "$(lab_address "$node")" "$node" "$(lab_name "$node")" >"$root/etc/hosts"
  rm -f "$root/etc/resolv.conf"
  echo "nameserver $NET.1" >"$root/etc/resolv.conf"
  tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
  # These would reach the host's kernel or console, or are noise.
  for unit in systemd-{sysctl,modules-load,binfmt,pstore}.service sys-kernel-{debug,tracing}.mount \
    console-getty.service getty.target {apt-daily,apt-daily-upgrade,fstrim}.timer; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
  done
}

# Root on a control-plane node may log in to every node. Workers hold no key.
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
  machine containerd_config "$node" "$(name_in_cluster "$(grep /pause: <<<"$IMAGES")")" "$plugins" \
    >"$root/etc/containerd/config.toml"
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<E
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipMasq": true,
  "ipam": {"type": "host-local", "dataDir": "/run/cni", "subnet": "$(pod_subnet "$node")", "routes": [{"dst": "0.0.0.0/0"}]}}]}
E
  ln -sf /dev/null "$root/etc/systemd/system/etcd.service"
}

has_booted() { lab_on "$1" sh -c 'systemctl is-active containerd && systemctl is-active ssh' </dev/null; }

lab_boot() {
  ! lab_on "$1" true </dev/null 2>/dev/null || die "$1 is running already"
  lab_crash "$1"
  machine start "$1"
}

# Every process dies at once. Mounts, /run, /tmp, routes, firewall rules and all that was not synced are lost.
# The node leaves the bridge first, so that peers meet silence rather than closed connections.
lab_crash() {
  ip -n "$HUB" link set "$1" nomaster 2>/dev/null || true
  machine crash "$1"
  unplug "$1"
}

# Fills the node's root filesystem, before its first boot.
furnish() {
  furnish_system "$1"
  furnish_ssh "$1"
  [[ -z $VM_NODES ]] || furnish_admin "$1"
  if [[ $1 == etcd* ]]; then furnish_etcd "$1"; else furnish_kubernetes "$1"; fi
}

create_node() {
  local node=$1 image
  : >"$STATE/log/$node.log"
  machine create "$node"
  ! is_blank "$node" || return 0
  machine start "$node"
  [[ -z $(format_of "$node") ]] || install_packages "$node"
  for image in $IMAGES; do
    if runs_image "$node" "$image"; then import_image "$node" "$image"; fi
  done
}
