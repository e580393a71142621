# From a spec to an installer on a node.
# shellcheck shell=bash

# The spec's `packages`, for the lab's deb and rpm nodes. More of that section may follow.
# shellcheck disable=SC2153  # `lab env` sets LAB_KEYS.
packages_section() {
  cat <<E
packages:
  systems:
    - {name: debian-13, key: $LAB_DEBIAN_KEYRING, repositories: [{url: "$LAB_DEBIAN", suite: trixie, components: [main]}]}
    - {name: rocky-9, key: $LAB_KEYS/base.asc, repositories: [{url: "$LAB_PACKAGES/base/rpm"}]}
  kubernetes: {mirror: "$LAB_PACKAGES", key: $LAB_KEYS/kubernetes.asc}
E
}

# write_spec FROM TO [LINES]: leaves sealift.yaml, sealift.lock, and the key pair release and release.pub in WORK.
write_spec() {
  cat >"$WORK/sealift.yaml" <<E
apiVersion: sealift.dev/v1
kind: Bundle
name: prod
version: "$(date +%s)"
kubernetes:
  from: $1
  to: $2
images: [$BUSYBOX]
${3:-}
E
  if [[ $LAB_BINARIES != https://dl.k8s.io/release || $LAB_REGISTRY != https://registry.k8s.io ]]; then
    printf 'sources:\n  binaries: %s\n  mirrors: {registry.k8s.io: "%s"}\n' "$LAB_BINARIES" "$LAB_REGISTRY" >>"$WORK/sealift.yaml"
  fi
  # A node that is reused still trusts the key of the run before.
  if [[ ! -f $LAB_STATE/work/release.pub ]]; then
    rm -f "$LAB_STATE/work/release"
    "$SEALIFT" keygen "$LAB_STATE/work/release"
  fi
  cp -p "$LAB_STATE"/work/release{,.pub} "$WORK/"
  XDG_CACHE_HOME=$WORK/cache-lock "$SEALIFT" lock -f "$WORK/sealift.yaml"
}

locked_etcd_bridge() { sed -n '/^etcdBridges:/{n;s/.* //p}' "$WORK/sealift.lock"; }

# build_bundle NAME: builds WORK/NAME.sealift from an empty cache, and leaves its peak memory in WORK/NAME.rss.
build_bundle() {
  /usr/bin/time -f %M -o "$WORK/$1.rss" \
    "$SEALIFT" build -f "$WORK/sealift.yaml" --locked --key "$WORK/release" --cache "$WORK/cache-$1" -o "$WORK/$1.sealift"
}

# carry NAME: puts the bundle and the public key where every node sees them.
carry() {
  ln -f "$WORK/$1.sealift" "$LAB_MEDIA/prod.sealift"
  cp "$WORK/release.pub" "$LAB_MEDIA/"
}

pages() { "$REPO/tests/cluster/pages" "$@"; }

# first_contact NODE [USER]: runs the README's own lines, so that they cannot go stale.
first_contact() {
  local lines
  lines=$(awk '/<!-- first-contact -->/ { marked = 1; next }
    marked && /^ *```/ { if (inside) exit; inside = 1; next }
    inside' "$REPO/README.md")
  [[ -n $lines ]] || die "README.md has no fenced block after <!-- first-contact -->"
  on "$1" rm -f /usr/local/bin/sealift-node
  # shellcheck disable=SC2016  # The node's shell expands these.
  on "$1" ${2:+sudo -u "$2"} sh -ec 'cd "$(mktemp -d -p ~)"
    ln -s /media/prod.sealift /media/release.pub .
    exec sh -exc "$1"' sh "$lines"
  on "$1" sync -f /usr/local/bin
  equal "$(sha256sum <"$SEALIFT-node")" "$(on "$1" sh -c 'sha256sum </usr/local/bin/sealift-node')"
}
