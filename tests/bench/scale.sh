#!/usr/bin/env bash
# Time per byte and peak memory for a bundle of 10 GB with 500 images and a layer of 4.4 GB, against a tenth of each.
# The node is a directory with a real containerd; a script stands for its kubelet and systemd, and files for its API server.
# usage: scale.sh     Needs root, and `make build` or SEALIFT_BIN. SEALIFT_SCALE_MB replaces the 10000.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

LARGE=${SEALIFT_SCALE_MB:-10000}
if [[ ! $LARGE =~ ^[1-9][0-9]*$ ]] || ((LARGE < 400)); then die "SEALIFT_SCALE_MB is '$LARGE'; expected 400 or more"; fi
((EUID == 0)) || die "containerd needs root"
"$REPO/tools/need" python3 jq
CONTAINERD=$("$REPO/tools/program" containerd1)
WORK=$(mktemp -d -p "${TMPDIR:-/var/tmp}" sealift-scale.XXXX)
NODE=$WORK/node SERVER='' DAEMON='' API=''

stop() { [[ -z $1 ]] || { kill "$1"; wait "$1"; } 2>/dev/null || true; }
trap 'stop "$SERVER"; stop "$DAEMON"; stop "$API"; rm -rf --one-file-system "$WORK"' EXIT
trap 'exit 130' INT TERM HUP

# At the worst there are the bundle, containerd's copy of each layer, and what it unpacks.
room=$(df -BMB --output=avail "$WORK" | tr -dc 0-9)
((room > LARGE * 31 / 10)) || die "$WORK has $room MB free, and needs $((LARGE * 31 / 10)): set TMPDIR or SEALIFT_SCALE_MB"

# serve MB: starts the sources, and locks a spec for all that they have.
serve() {
  local images=$(($1 / 20)) port
  exec 8< <(exec python3 "$BENCH/upstream.py" $TO $images $(($1 * 1000000)) $(($1 * 440000)))
  SERVER=$!
  read -r port <&8
  cat >"$WORK/sealift.yaml" <<SPEC
apiVersion: sealift.dev/v1
kind: Bundle
name: scale
version: "$1"
kubernetes: {to: $TO}
images: [$(seq -s, -f 'registry.k8s.io/load/%.0f:1' 0 $((images - 1)))]
sources: {binaries: "http://127.0.0.1:$port/release", mirrors: {registry.k8s.io: "http://127.0.0.1:$port"}}
SPEC
  rm -f "$WORK/sealift.lock"
  quietly "$SEALIFT" lock -f "$WORK/sealift.yaml" --cache "$WORK/cache"
}

put() { install -D -m 644 /dev/stdin "$NODE/$1"; }
ctr() { "$NODE/usr/bin/ctr" --address "$NODE/run/containerd/containerd.sock" --namespace k8s.io "$@"; }

new_node() {
  local name
  mkdir -p "$NODE"/{usr/bin,"$WORK"}
  # The real paths that containerd reports lead to the same place from the node's `/`.
  ln -s "$NODE" "$NODE/$NODE"
  ln -s "$CONTAINERD" "${CONTAINERD%/*}/ctr" "$(command -v sync)" "$NODE/usr/bin/"
  for name in kubeadm kubectl kubelet systemctl; do ln -s "$REPO/installer/tests/cli/stand-in" "$NODE/usr/bin/$name"; done
  put node1.crt <"$REPO/installer/tests/support/node1.crt"
  put etc/kubernetes/kubelet.conf <<<"{clusters: [{cluster: {server: 'http://127.0.0.1:$API_PORT'}}], users: [{user: {client-certificate: /node1.crt}}]}"
  put unit <<<'ExecStart={ path=/usr/bin/kubelet ; argv[]=/usr/bin/kubelet ; pid=7 }'
  put kubelet-version <<<"Kubernetes v$BASE"
  jq -n '{data: {ClusterConfiguration: "kubernetesVersion: v\($version)"}}' --arg version $BASE |
    put api/api/v1/namespaces/kube-system/configmaps/kubeadm-config
  jq -n '{metadata: {name: "node1", resourceVersion: "1"}, status: {conditions: [{type: "Ready", status: "True"}],
    nodeInfo: {operatingSystem: "linux", architecture: "amd64", kubeletVersion: "v\($version)"}}}' --arg version $BASE |
    put api/api/v1/nodes/node1
  put containerd.toml <<CONFIG
version = 2
root = "$NODE/var/lib/containerd"
state = "$NODE/run/containerd"
grpc.address = "$NODE/run/containerd/containerd.sock"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
CONFIG
  "$CONTAINERD" --config "$NODE/containerd.toml" >"$NODE/containerd.log" 2>&1 &
  DAEMON=$!
  eventually 30 ctr version
}

# measure_at MB RUNS
measure_at() {
  local bundle=$WORK/scale.sealift trust=(--trust "$WORK/release.pub") run
  step "$1 MB in $(($1 / 20)) images"
  serve "$1"
  for ((run = 0; run < $2; run++)); do
    rm -rf "$WORK/cache"
    # Without the sync, a small cache would stay in memory, and only a large one be written.
    # shellcheck disable=SC2016  # The inner shell expands these.
    sample "build-$1" sh -ec '"$@"; sync -f "$0"' "$WORK" \
      "$SEALIFT" build -f "$WORK/sealift.yaml" --locked --key "$WORK/release" --cache "$WORK/cache" -o "$bundle"
    rm -rf "$WORK/cache"
    megabytes "$bundle" >"$WORK/size-$1"
    quietly "$SEALIFT-node" verify "$bundle" "${trust[@]}" # for the page cache
    sample "verify-$1" "$SEALIFT-node" verify "$bundle" "${trust[@]}"
    new_node
    sample "stage-$1" env PATH="$NODE/usr/bin" SEALIFT_TEST_ROOT="$NODE" SEALIFT_TEST_STAND_IN="$NODE" "$SEALIFT-node" stage "$bundle" "${trust[@]}"
    equal $(($1 / 20)) "$(ctr images check | grep -c '/load/[0-9]*:1 .* complete .* true *$')" || die "an image is not whole and unpacked"
    stop "$DAEMON"; DAEMON=''
    rm -rf --one-file-system "$NODE" "$bundle"
  done
  stop "$SERVER"; SERVER=''
}

per_gigabyte() { calculate "$(seconds "$1-$2") * 1000 / $(cat "$WORK/size-$2")"; }

SMALL=$((LARGE / 10))
exec 7< <(exec python3 -u -m http.server --bind 127.0.0.1 --directory "$NODE/api" 0 2>/dev/null)
API=$!
read -r _ _ _ _ _ API_PORT _ <&7
quietly "$SEALIFT" keygen "$WORK/release"
measure_at $SMALL 3
measure_at "$LARGE" 1
step "The peer of each row is the same command at $SMALL MB"
for command in build verify stage; do
  ratio "time per byte of $command" s/GB "$(per_gigabyte $command "$LARGE")" "$(per_gigabyte $command $SMALL)" 1.5
  ratio "memory of $command" MB "$(memory "$command-$LARGE")" "$(memory "$command-$SMALL")" 1.5
done
report
exit $((MISSED > 0))
