#!/usr/bin/env bash
# The rows of docs/performance.md that need no cluster: building, verifying, extracting and sizes.
# usage: bundle.sh [speed] [extract] [size] [packages]     Needs root, and `make build` or SEALIFT_BIN.
# The peer of `build` checks no binary and signs nothing. That of `extract` checks and syncs nothing.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

choose_parts "speed extract size packages" "$@"
"$REPO/tools/need" curl jq openssl zstd
CRANE=$("$REPO/tools/program" crane)
# The lab's two were built with one Go version, as upstream's patch releases mostly are. BASE and TO were not.
PATCH_BASE=1.32.2 PATCH=1.32.3
if runs size || runs packages; then VERSIONS+=("$PATCH_BASE" "$PATCH"); fi

# Two commands fetch side by side. One archive holds all images, and so each shared layer once.
# shellcheck disable=SC2317  # The shell that is measured calls it.
peer_build() {
  set -euo pipefail
  fetch_binaries "$WORK/peer" "$1" &
  # shellcheck disable=SC2086  # One word for each image.
  "$CRANE" pull --platform linux/amd64 $IMAGES "$WORK/peer/images.tar"
  wait $!
  tar -c -C "$WORK/peer" . | zstd -q -3 -o "$WORK/peer.tar.zst"
  sync "$WORK/peer.tar.zst"
}

# sample_peer VERSION
sample_peer() {
  fetch_binaries "$WORK/peer" "$1"
  IMAGES=$(images_of "$WORK/peer/kubeadm" "$1" | sed "s|^|${LAB_REGISTRY#*://}/|")
  rm -rf "$WORK"/peer{,.tar.zst}
  mkdir "$WORK/peer"
  sample peer bash -c "$(declare -p WORK CRANE IMAGES LAB_BINARIES; declare -f fetch_binaries peer_build); peer_build $1"
}

sample_build() {
  rm -f "$WORK/plain.sealift"
  sample "$1" "$SEALIFT" build -f "$BUNDLES/$TO/sealift.yaml" --locked --key "$BUNDLES/release" --cache "$WORK/cache" -o "$WORK/plain.sealift"
}

serve_upstream
WORK=$LAB_STATE/work/bench-bundle
rm -rf "$WORK"
mkdir -p "$WORK"
trap 'rm -rf "$WORK"/{cache,many,peer,peer.tar.zst,plain.sealift}; stop_upstream' EXIT
lock_bundles

# This one also brings what the servers hold into the page cache.
sample_peer $TO
rm "$WORK/peer.samples"
PEER=$(megabytes "$WORK/peer.tar.zst")

if runs speed; then
  step "Building, five times in turn with the peer"
  for _ in {1..5}; do
    sample_peer $TO
    rm -rf "$WORK/cache"
    sample_build cold
    sample_build warm
  done
  step "Verifying, 21 times in turn with the peer"
  for _ in {1..21}; do
    sample openssl openssl dgst -sha256 "$WORK/plain.sealift"
    sample verify "$SEALIFT-node" verify "$WORK/plain.sealift" --trust "$BUNDLES/release.pub"
  done
  ratio verify s "$(seconds verify)" "$(seconds openssl)" 0.65
  ratio "cold build" s "$(seconds cold)" "$(seconds peer)" 1.0
  ratio "build again" s "$(seconds warm)" "$(seconds peer)" 0.3
  limit "memory of a cold build" "$(memory cold)" 100
  limit "memory of verify" "$(memory verify)" 100
  limit "temporary disk of a cold build" "$(temporary cold "$(megabytes "$WORK"/{cache,plain.sealift})")" 1
  limit "temporary disk of verify" "$(temporary verify 0)" 1
fi

if runs extract; then
  step "Building a bundle with 5,000 small files"
  MANY=$WORK/many
  mkdir -p "$MANY/files"
  openssl rand -hex 4999999 | split -a 3 -b 2000 - "$MANY/files/"
  tar -cf "$MANY/files.tar" -C "$MANY/files" .
  { cat "$BUNDLES/$TO/sealift.yaml"; echo 'files: [{path: files.tar, destination: /opt/many, unpack: true}]'; } >"$MANY/sealift.yaml"
  quietly "$SEALIFT" build -f "$MANY/sealift.yaml" --key "$BUNDLES/release" --cache "$WORK/cache" -o "$MANY/many.sealift"
  step "Extracting it, five times in turn with the peer"
  for _ in {1..5}; do
    rm -rf "$MANY"/{ours,theirs}
    sample extract "$SEALIFT" extract "$MANY/many.sealift" "$MANY/ours" --trust "$BUNDLES/release.pub"
    [[ -f $MANY/peer.tar.zst ]] || tar --zstd -cf "$MANY/peer.tar.zst" -C "$MANY/ours" .
    mkdir "$MANY/theirs"
    sample tar tar --zstd -xf "$MANY/peer.tar.zst" -C "$MANY/theirs"
  done
  ratio "CPU of extract, 5,000 small files" s "$(median extract 2)" "$(median tar 2)" 2.0
fi

# The spec of TO, and one addon with an image that TO has no part of.
lock_addon() {
  local directory=$BUNDLES/with-addon
  mkdir -p "$directory"
  cat >"$directory/pod.yaml" <<POD
apiVersion: v1
kind: Pod
metadata: {name: addon, namespace: default}
spec: {containers: [{name: addon, image: "$BUSYBOX"}]}
POD
  { cat "$BUNDLES/$TO/sealift.yaml"; echo 'addons: [{name: addon, version: "1", manifests: [pod.yaml]}]'; } >"$directory/sealift.yaml"
  quietly "$SEALIFT" lock -f "$directory/sealift.yaml" --cache "$BUNDLES/cache"
}

size_of() { megabytes "$BUNDLES/$1.sealift"; }

# The kB of a delta that are not the addon's objects or image.
beyond_addon() {
  "$SEALIFT" inspect "$BUNDLES/addon.sealift" --output json | jq --arg image "image $BUSYBOX" \
    '(.size - ([.bytes[] | select(.what == $image or .what == "addon addon 1") | .stored] | add)) / 1000'
}

limit "size of the installer" "$(megabytes "$SEALIFT-node")" 20
if runs size; then
  build_once patch-base $PATCH_BASE
  build_once patch $PATCH --base "$BUNDLES/patch-base.sealift"
  need_bundle plain
  lock_addon
  build_once addon with-addon --base "$BUNDLES/plain.sealift"
  for name in delta compact; do need_bundle $name; done
  for name in patch plain addon delta compact; do
    awk -v size="$(size_of $name)" -v name=$name \
      'END { printf "The %s bundle has %.2f MB, and was built in %.0f s of CPU time and %.0f MB.\n", name, size, $2, $3 }' "$BUNDLES/$name.samples"
  done
  sample_peer $PATCH
  ratio "size of $PATCH_BASE to $PATCH, --base" MB "$(size_of patch)" "$(megabytes "$WORK/peer.tar.zst")" 0.03
  ratio "size of $BASE to $TO, --base" MB "$(size_of delta)" "$PEER" 0.25
  ratio "size of $TO, --compact" MB "$(size_of compact)" "$PEER" 0.45
  rest=$(beyond_addon)
  row "size of one addon's delta, beyond it" "$(printf '%.0f kB' "$rest")" '' '' '100 kB' "$rest <= 100"
fi

# packaged_delta FORMAT OTHER_SYSTEM: the patch release, for the one of the lab's two systems that has this format.
packaged_delta() {
  local version
  for version in $PATCH_BASE $PATCH; do
    mkdir -p "$BUNDLES/$1-$version"
    { cat "$BUNDLES/$version/sealift.yaml"; packages_section | grep -v "name: $2"; } >"$BUNDLES/$1-$version/sealift.yaml"
    quietly "$SEALIFT" lock -f "$BUNDLES/$1-$version/sealift.yaml" --cache "$BUNDLES/cache"
  done
  build_once "$1-base" "$1-$PATCH_BASE"
  build_once "$1" "$1-$PATCH" --base "$BUNDLES/$1-base.sealift"
  ratio "size of $PATCH_BASE to $PATCH, with ${1}s" MB "$(size_of "$1")" "$(megabytes "$WORK/peer.tar.zst")" 0.1
}

if runs packages; then
  lab packages $PATCH_BASE $PATCH
  sample_peer $PATCH
  packaged_delta deb rocky-9
  packaged_delta rpm debian-13
fi
report
exit $((MISSED > 0))
