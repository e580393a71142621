# Files that the pages name.
# shellcheck shell=bash

# spec VERSION [LINES]
spec() { { sed "s/^version: .*/version: $1/" "$WORK/sealift.yaml"; echo "${2:-}"; } >"$DESK/sealift.yaml"; }
empty_desk() { cd /; rm -rf "$DESK"; mkdir "$DESK"; cd "$DESK"; }

# A spec, and the key that the nodes trust.
new_desk() {
  empty_desk
  cp -p "$WORK"/release{,.pub} .
  spec 2026.12.1
}

build() { sealift build --key release -o "${1:-prod.sealift}" "${@:2}"; }
new_bundle() { new_desk; build; }
carry_desk() { carry desk/prod; }

# addon_spec VERSION [IMAGE] [KEYS]: an addon of one ConfigMap, with a value that may look like an image.
addon_spec() {
  jq -n --arg level "$1" --arg helper "${2:-none}" '{apiVersion: "v1", kind: "ConfigMap", metadata: {name: "web"}, data: {$level, $helper}}' >"$DESK/web.json"
  echo "addons: [{name: web, version: '$1', manifests: [web.json]${3:-}}]"
}

# edition [LINES]: a newer bundle of the version that the cluster has. It brings /etc/edition, so that one hop serves all pages.
edition() {
  local version
  version=$(kubectl get --raw /version | jq -r '.gitVersion[1:]')
  spec "2026.12.$(date +%s)" "files: [{path: edition, destination: /etc/edition}]"$'\n'"${1:-}"
  sed -i "s/^  \(from\|to\): .*/  \1: $version/" sealift.yaml
  date +%s%N >edition
  build
  carry_desk
}

has_edition() {
  local node
  for node in cp1 w1; do cmp "$DESK/edition" "$(disk_of $node)/etc/edition"; done
}

damage() { dd if=/dev/urandom of="$1" bs=1M seek="$2" count="$3" conv=notrunc status=none; }

# registry HOST ADDRESS COMMAND...: until this check ends, HOST is at ADDRESS:443 of the network that COMMAND enters.
# Its CA is DESK/ca.crt. With DESK/htpasswd, it wants a login.
registry() {
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
  openssl req -x509 "${key[@]}" -subj /CN=Site -keyout ca.key -out ca.crt
  openssl req -x509 "${key[@]}" -subj "/CN=$1" -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt \
    -addext "subjectAltName=DNS:$1" -addext basicConstraints=CA:FALSE
  printf '%s\n' 'version: 0.1' 'storage: {filesystem: {rootdirectory: registry}}' \
    "http: {addr: '$2:443', tls: {certificate: tls.crt, key: tls.key}}" >registry.yml
  [[ ! -f htpasswd ]] || echo 'auth: {htpasswd: {realm: site, path: htpasswd}}' >>registry.yml
  "${@:3}" docker-registry serve registry.yml >registry.log 2>&1 &
  REGISTRY=$!
  trap 'kill $REGISTRY' EXIT
  eventually 20 grep -q 'listening on' registry.log
}
