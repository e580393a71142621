# What a regulated site does to its machines.
# shellcheck shell=bash

# The login admin, with umask 077, and sudo with Red Hat's secure_path. On a control-plane node it may log in to every node.
furnish_admin() {
  local root=$CLUSTER/$1/rootfs
  chroot "$root" useradd --create-home --shell /bin/bash --comment umask=0077 admin
  cp -r "$root/root/.ssh" "$root/home/admin/"
  chroot "$root" chown -R admin: /home/admin
  install -m 440 /dev/stdin "$root/etc/sudoers.d/admin" <<'E'
Defaults secure_path=/sbin:/bin:/usr/sbin:/usr/bin
Defaults umask=0077
admin ALL=(ALL) NOPASSWD: ALL
E
}

# relabel ROOT PATH...: gives files the SELinux labels that the root's own policy names.
relabel() { chroot "$1" setfiles -F /etc/selinux/default/contexts/files/file_contexts "${@:2}"; }

# trust_list ROOT PATH...: the programs and libraries there, as lines of a trust file of fapolicyd's.
trust_list() {
  local files=(chroot "$1" find "${@:2}" -type f \( -perm /111 -o -name '*.so*' \) ! -name '* *' ! -name '*\\*')
  paste -d' ' <("${files[@]}" -printf '%p %s\n') <("${files[@]}" -exec sha256sum {} + | cut -d' ' -f1)
}

# SELinux enforces, root cannot log in, /var and /tmp run nothing, and fapolicyd knows each program by its size.
harden() {
  local root=$CLUSTER/$1/rootfs
  sed -i 's/^SELINUX=.*/SELINUX=enforcing/' "$root/etc/selinux/config"
  echo "PermitRootLogin no" >>"$root/etc/ssh/sshd_config.d/lab.conf"
  cat >"$root/etc/fstab" <<'E'
/var /var none bind,noexec,nosuid,nodev
tmpfs /tmp tmpfs noexec,nosuid,nodev
tmpfs /dev/shm tmpfs noexec,nosuid,nodev
E
  # The rules that Red Hat installs.
  install -D -m 644 -t "$root/etc/fapolicyd/rules.d" "$root"/usr/share/fapolicyd/sample-rules/{10,20,21,30,40,41,42,70,72,90,95}-*
  # runc starts a sealed copy of itself, which fapolicyd takes for a program that was started through ld.so.
  echo "allow perm=any uid=0 pattern=ld_so : all" >"$root/etc/fapolicyd/rules.d/29-runc.rules"
  ln -s /usr/lib/systemd/system/fapolicyd.service "$root/etc/systemd/system/multi-user.target.wants/"
  sed -i -e 's/^trust = .*/trust = file/' -e 's/^integrity = .*/integrity = size/' "$root/etc/fapolicyd/fapolicyd.conf"
  is_blank "$1" || trust_list "$root" /usr/bin/kube{adm,let,ctl} >"$root/etc/fapolicyd/trust.d/kubernetes"
  relabel "$root" /etc /root /home /usr/bin /var
}
