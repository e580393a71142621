#!/usr/bin/env bash
# Closures over Debian 13's real index must install with Debian 13's apt, in a minimal root with no network.
# usage: debian.sh [PACKAGE...]     Needs root, and `cargo build --release -p sealift-packages --example closures`.
set -euo pipefail
# shellcheck source=tests/packages/lib.sh
. "$(dirname "$0")/lib.sh"
"$top/tools/need" mmdebstrap

installed=(
  iptables conntrack socat ethtool ebtables ipset ipvsadm nftables iproute2 kmod # what nodes need
  bsd-mailx logrotate libio-socket-ssl-perl libz-dev                             # virtual names
  ucf chrony nfs-common dbus                                                     # alternatives
  openssh-client procps tcpdump vim-tiny bind9-host                              # epochs
  cron systemd gawk                                                              # Pre-Depends
  libjson-perl liblocale-gettext-perl python3-yaml                               # perl:any, python3:any
  jq rsync lvm2 git gcc
)
# These are also installed from the closure that is computed with nothing known of the node.
blind=(iptables ucf openssh-client cron liblocale-gettext-perl)
# apt only plans these: they come to gigabytes.
planned=(libreoffice gnome-core kde-plasma-desktop texlive-full default-jdk postgresql qemu-system-x86 npm ceph)
if (($#)); then installed=("$@") blind=() planned=(); fi

work=$(mktemp -d -p /var/tmp sealift-closures.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
cd "$work"
fetch_index .

mmdebstrap --quiet --variant=apt --keyring="$keyring" --dpkgopt=force-unsafe-io "$suite" root "deb $mirror $suite main"
echo 'deb [trusted=yes] file:/mnt ./' >root/etc/apt/sources.list
printf '#!/bin/sh\nexit 101\n' >root/usr/sbin/policy-rc.d
chmod +x root/usr/sbin/policy-rc.d
touch root/nothing
# shellcheck disable=SC2016 # dpkg-query expands it
chroot root dpkg-query --show --showformat '${Package}\t${Version}\t${Provides}\n' >installed

xz -dc Packages.xz | "$closures" "$arch" installed lacking "${installed[@]}" "${planned[@]}"
xz -dc Packages.xz | "$closures" "$arch" /dev/null whole "${installed[@]}" "${planned[@]}"

download() {
  local sum location file
  mkdir -p pool
  while read -r sum location file; do
    [[ -e pool/$sum ]] || fetch -o "pool/$sum" "$mirror/$location"
    ln "pool/$sum" "$1/$file"
  done <"$1/wanted"
}

# Runs a script in a throwaway copy of the root, with no network and the closure as its only repository.
in_root() {
  rm -rf upper scratch
  mkdir -p upper scratch merged
  # shellcheck disable=SC2016 # the inner shell expands them
  unshare --net --mount --pid --fork bash -ec '
    mount -t overlay -o lowerdir=root,upperdir=upper,workdir=scratch none merged ||
      { cp -a root/. upper && mount --bind upper merged; }
    mount -t proc none merged/proc
    mount --bind "$1" merged/mnt
    exec env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive chroot merged sh -ec "apt-get -qq update; $2"
  ' - "$1" "$2" >log 2>&1 </dev/null
}

failed=0
check() {
  local result=ok
  in_root "$2" "$3" || { result=FAILED failed=$((failed + 1)) && tail -n 30 log; }
  printf '%-6s %-9s %-32s %4d packages\n' "$result" "$1" "$2" "$(wc -l <"$2/wanted")"
}

install() {
  download "$1"
  check installed "$1" "apt-get install -y ${1#*/}; apt-get check; test -z \"\$(dpkg --audit)\""
}

for name in "${installed[@]}"; do install "lacking/$name"; done
for name in "${blind[@]}"; do install "whole/$name"; done
for name in "${planned[@]}"; do check planned "lacking/$name" "apt-get -s --no-remove install $name"; done
for name in "${installed[@]}" "${planned[@]}"; do
  check planned "whole/$name" "apt-get -s --no-remove install $name; apt-get -s -o Dir::State::status=/nothing install $name"
done

# A node that has another mail server than the closure's must keep it.
xz -dc Packages.xz | "$closures" "$arch" installed other dma
xz -dc Packages.xz | "$closures" "$arch" /dev/null other bsd-mailx
download other/dma
download other/bsd-mailx
mv other/dma other/bsd-mailx/first
check installed other/bsd-mailx 'apt-get install -y /mnt/first/*.deb; apt-get install -y --no-remove bsd-mailx'

# The control: with one dependency taken out, the same check must fail.
xz -dc Packages.xz | "$closures" "$arch" installed control jq
sed -i '/^Package: libjq1$/,/^$/d' control/jq/Packages
if in_root control/jq 'apt-get -s install jq' || ! grep -q libjq1 log; then
  die "apt did not miss a dependency that was taken out: $(cat log)"
fi
((failed == 0)) || die "$failed closures failed"
echo "All closures passed, on Debian $(cat root/etc/debian_version) with $(wc -l <installed) packages."
