# Settings, and the helpers that every part of the lab uses.
# shellcheck shell=bash disable=SC2034  # The other parts read these settings.

PATH=$PATH:/usr/sbin:/sbin

LAB=$(realpath -m "${LAB_DIR:-/var/tmp/sealift-lab}")
STATE=$LAB${LAB_NAME:+/named/$LAB_NAME}    # what clusters that run side by side do not share
CLUSTER=$STATE/cluster                     # exists from the start of `up` to the end of `down`
PREFIX=sealift-lab${LAB_NAME:+.$LAB_NAME}  # of network namespaces and cgroups
HUB=$PREFIX-hub                            # the namespace that holds the bridge
NET=198.51.100                             # exists only inside the lab's namespaces

VERSIONS=${LAB_VERSIONS:-1.32.3 1.33.4 1.34.0 1.34.3}
FILES_PORT=${LAB_FILES_PORT:-8056}
LOCAL_BINARIES=http://127.0.0.1:$FILES_PORT/release
LOCAL_PACKAGES=http://127.0.0.1:$FILES_PORT/packages
LOCAL_REGISTRY=127.0.0.1:${LAB_REGISTRY_PORT:-5056}
UPSTREAM_BINARIES=${LAB_UPSTREAM_BINARIES:-https://dl.k8s.io/release}
UPSTREAM_REGISTRY=${LAB_UPSTREAM_REGISTRY:-https://registry.k8s.io}
BUSYBOX=registry.k8s.io/busybox:1
FILES=$LAB/conda/files # what the file server serves
CRANE=$LAB/conda/tools/bin/crane

say() { echo "lab: $*" >&2; }
die() { say "$@"; exit 1; }

# once TARGET COMMAND...: unless TARGET exists, COMMAND makes it, under the name given as its last argument.
# TARGET appears only when whole, so an interrupted run leaves nothing that the next would trust.
once() {
  local target=$1; shift
  [[ ! -e $target ]] || return 0
  rm -rf --one-file-system "$target.part"
  mkdir -p "$(dirname "$target")"
  "$@" "$target.part"
  mv "$target.part" "$target"
}

# retry SECONDS COMMAND...
retry() {
  local deadline=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || return 1
    sleep 0.3
  done
}

# wait_all PID...: waits for every one, and fails if any did.
wait_all() {
  local pid status=0
  for pid; do wait "$pid" || status=1; done
  return $status
}

# older_than VERSION MINOR: as in `older_than 1.30.3 31`.
older_than() { (($(cut -d. -f2 <<<"$1") < $2)); }

# Whatever outlives a command must close descriptors 8 and 9. A command that takes both locks takes the cluster's first.
wait_for_lock() { flock -n "$1" || { say "waiting for another lab command"; flock "$1"; }; }

# One command at a time makes or removes this cluster.
lock_cluster() {
  mkdir -p "$STATE"/{log,run,media}
  exec 8>"$STATE/cluster.lock"
  wait_for_lock 8
}

# One command at a time changes the downloads, layers and servers, which all clusters share.
lock() {
  mkdir -p "$LAB"/{log,run} "$STATE/media"
  exec 9>"$LAB/lock"
  wait_for_lock 9
}

unlock() { exec 9>&-; }
