# shellcheck shell=bash
# Debian 13's real main index, for the closure test and the benchmark.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
suite=trixie
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
"$top/tools/need" gpgv xz=xz-utils curl "$keyring=debian-archive-keyring"
arch=$(dpkg --print-architecture)
# shellcheck disable=SC2016 # apt expands it
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
mirror=${mirror%/}
# shellcheck disable=SC2034 # for the scripts that source this
closures=${CARGO_TARGET_DIR:-$top/target}/release/examples/closures

die() {
  echo "$*" >&2
  exit 1
}

[[ $mirror ]] || die "This machine's apt names no Debian mirror. Set DEBIAN_MIRROR."

fetch() { curl --fail --silent --show-error --location --retry 3 "$@"; }

# Writes DIR/Packages.xz, checked against Debian's signature.
fetch_index() {
  local path=main/binary-$arch/Packages.xz sum
  fetch -o "$1/InRelease" "$mirror/dists/$suite/InRelease"
  gpgv --keyring "$keyring" --output "$1/Release" "$1/InRelease" 2>"$1/gpgv.log" || die "$(cat "$1/gpgv.log")"
  sum=$(awk -v path="$path" '$3 == path && length($1) == 64 { print $1 }' "$1/Release")
  fetch -o "$1/Packages.xz" "$mirror/dists/$suite/$path"
  sha256sum --check --quiet <<<"$sum  $1/Packages.xz"
}
