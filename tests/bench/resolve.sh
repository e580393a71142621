#!/usr/bin/env bash
# Time and memory of resolving against Debian 13's whole main index, beside apt on the same index.
# usage: resolve.sh     Needs `cargo build --release -p sealift-packages --example closures`.
set -euo pipefail
# shellcheck source=tests/packages/lib.sh
. "$(dirname "$0")/../packages/lib.sh"
"$top/tools/need" /usr/bin/time=time
export LC_ALL=C

runs=5 most_seconds=3 most_mb=300
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
fetch_index .
xz -dk Packages.xz

# apt gets the index unpacked, as `apt-get update` leaves it, and has no binary cache of it.
mkdir -p apt/{etc/apt/{apt.conf.d,preferences.d,sources.list.d},var/lib/apt/lists/partial,var/cache/apt}
touch status
cat >apt.conf <<CONF
Dir "$work/apt";
Dir::State::status "$work/status";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
CONF
export APT_CONFIG=$work/apt.conf
mkdir repository
ln Packages repository/Packages
echo "deb [trusted=yes] file:$work/repository ./" >apt/etc/apt/sources.list
apt-get -qq update

# Sets seconds, cpu and mb to the medians. A pipeline's memory is the sum of its programs' peaks.
measure() {
  local run
  for ((run = 0; run < runs; run++)); do
    rm -f peaks
    /usr/bin/time -f '%e %U %S' -o times bash -eo pipefail -c "peak() { /usr/bin/time -f %M -a -o peaks \"\$@\"; }; $1" >output
    echo "$(awk '{ print $1, $2 + $3 }' times) $(awk '{ kib += $1 } END { print kib * 1024 / 1e6 }' peaks)"
  done >samples
  seconds=$(median 1) cpu=$(median 2) mb=$(median 3)
}
median() { cut -d' ' -f"$1" samples | sort -g | sed -n "$(((runs + 1) / 2))p"; }
row() { printf '| %-18s | %-26s | %8d | %6.2f | %5.2f | %4.0f |\n' "$@" "$seconds" "$cpu" "$mb"; }

echo "$(grep -c '^Package:' Packages) packages, $(stat -c %s Packages.xz) bytes of xz; $(apt-get --version | sed -n 1p)"
echo "$(nproc) cores, load $(cut -d' ' -f1 /proc/loadavg); median of $runs runs"
echo '| Request            | Resolver                   | Packages | Wall s | CPU s |   MB |'
echo '|---|---|--:|--:|--:|--:|'
missed=
for request in node=iptables,conntrack,ethtool,socat,iproute2,mount,util-linux desktop=gnome-core,libreoffice; do
  label=${request%=*} names=${request#*=}
  resolve="peak ${closures@Q} $arch /dev/null out $names"
  measure "peak xz -dc Packages.xz | $resolve"
  row "$label" 'sealift, from Packages.xz' "$(wc -l <"out/$names/wanted")"
  awk "BEGIN { exit !($seconds < $most_seconds && $mb < $most_mb) }" || missed=1
  measure "$resolve <Packages"
  row "$label" 'sealift, from Packages' "$(wc -l <"out/$names/wanted")"
  measure "peak apt-get -s install ${names//,/ }"
  row "$label" 'apt-get -s, from Packages' "$(grep -c '^Inst ' output)"
done
[[ -z $missed ]] || die "Over the target of $most_seconds s and $most_mb MB."
