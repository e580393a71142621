# What every virtual machine starts from: the node disk with a kernel, containerd 2, SELinux's policy and fapolicyd.
# shellcheck shell=bash

VM=$LAB/vm

# The kernel is only unpacked, which spares the initramfs tools. The other packages let the lab itself run in the machine.
# Debian's policy does not let containerd and the kubelet run pods, so it only logs what they and mount(8) do.
vm_layer() {
  # shellcheck disable=SC2016  # The layer's shell expands these.
  disk_layer vm "$1" "selinux-policy-default fapolicyd jq mmdebstrap skopeo haproxy gpg e2fsprogs xfsprogs" '
    cd /tmp
    apt-get download $(apt-cache depends linux-image-cloud-amd64 | sed -n "s/.*Depends: //p")
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -x -C / --keep-directory-symlink
    depmod $(ls /usr/lib/modules)
    echo "(typepermissive dockerd_t) (typepermissive kubelet_t) (typepermissive mount_t)
      (filecon \"/usr/lib/cni/.*\" file (system_u object_r bin_t ((s0) (s0))))" >lab.cil
    semodule --noreload --install lab.cil
    ln -sf /dev/null /etc/systemd/system/haproxy.service
    apt-get clean
    rm -r /tmp/* /var/lib/apt/lists/*'
}

# make_initrd ROOT FILE: the kernel has no built-in driver for its disk.
make_initrd() {
  local tree=$2.tree
  mkdir -p "$tree"/{dev,root}
  cp "$1/usr/bin/busybox" "$tree/"
  xz -dc "$1"/usr/lib/modules/*/kernel/drivers/block/virtio_blk.ko.xz >"$tree/virtio_blk.ko"
  install /dev/stdin "$tree/init" <<'E'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
/busybox insmod /virtio_blk.ko
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /sbin/init
E
  (cd "$tree" && find . | cpio --quiet -o -H newc) >"$2"
  rm -r "$tree"
}

# vm_files DIR: vmlinuz, initrd and disk.
vm_files() {
  local root=$1/root containerd runc
  say "building the virtual machine's disk"
  containerd=$(program containerd2) runc=$(program runc)
  mkdir -p "$root"
  mount -t overlay overlay -o "lowerdir=$LAB/vm-layer:$LAB/rootfs" "$root"
  cp "$root"/boot/vmlinuz-* "$1/vmlinuz"
  make_initrd "$root" "$1/initrd"
  mke2fs -q -t ext4 -m 0 -E lazy_itable_init,lazy_journal_init -d "$root" "$1/disk" 24G >/dev/null
  umount "$root"
  mount -o loop,noinit_itable "$1/disk" "$root"
  install -t "$root/usr/bin" "${containerd%/*}"/* "$runc"
  trust_list "$root" /usr /etc >"$root/etc/fapolicyd/trust.d/system"
  relabel "$root" /
  umount "$root"
  rmdir "$root"
}

prepare_vm() {
  need qemu-system-x86_64=qemu-system-x86 cpio xz=xz-utils
  once "$LAB/vm-layer" vm_layer
  unmount "$VM.part/root"
  once "$VM" vm_files
}
