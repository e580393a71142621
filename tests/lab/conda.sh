# Plays dl.k8s.io and registry.k8s.io where they cannot be reached, from conda-forge's builds of Kubernetes.
# shellcheck shell=bash

CONDA=$LAB/conda
NEWEST_ETCD=3.5.30 # which tools/program pins; the node disk has Debian 13's 3.5.16

# conda_install NAME PACKAGE...: an environment cannot be renamed, so a mark says that it is whole.
conda_install() {
  local prefix=$CONDA/$1; shift
  [[ ! -e $prefix/.whole ]] || return 0
  command -v micromamba >/dev/null || die "Kubernetes is to come from conda-forge, which needs micromamba on PATH." \
    "Get it as https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html describes."
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "$@" >/dev/null
  touch "$prefix/.whole"
}

# ---- Layers: each function fills the directory that is its last argument. ----

base_files() {
  local tool suffix
  debian extract base-files,libc6,dash,iptables,conntrack "$1"
  for tool in iptables ip6tables; do
    for suffix in "" -save -restore; do ln -sf xtables-nft-multi "$1/usr/sbin/$tool$suffix"; done
  done
  rm -rf "${1:?}"/{usr/share,var/cache,var/lib/apt,dev/*}
}

program_files() { install -D -t "${*: -1}/usr/local/bin" "${@:1:$#-1}"; }

pause_files() { gcc -Os -s -static -o "$1/pause" "$HERE/stand-ins/pause.c"; }

# shimmed_etcd_files ETCD ETCDCTL DIR: 3.5's programs, made to take the command lines of 3.6's.
shimmed_etcd_files() {
  install -D -t "$3/usr/local/bin" "$HERE"/stand-ins/etcd{,ctl}
  install "$1" "$3/usr/local/bin/etcd-3.5"
  install "$2" "$3/usr/local/bin/etcdctl-3.5"
}

coredns_files() {
  install -D -t "$1/usr/local/libexec" "$CONDA/tools/bin/coredns"
  install -d "$1/usr/local/bin"
  gcc -Os -s -static -o "$1/usr/local/bin/coredns" "$HERE/stand-ins/coredns.c"
}

name_files() { echo "$1" >"$2/name"; }

arm64_files() { echo "This image only fills a place in an index." >"$1/stand-in"; }

# pack COMMAND... FILE: a reproducible tar of what COMMAND puts in a directory.
pack() {
  local file=${*: -1} dir=$CONDA/scratch
  rm -rf --one-file-system "$dir"
  mkdir "$dir"
  "${@:1:$#-1}" "$dir"
  tar -C "$dir" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$file" .
  rm -rf --one-file-system "$dir"
}

layer() { once "$CONDA/layers/$1.tar" pack "${@:2}"; }

# ---- Images ----

crane() { "$CRANE" "$@" >>"$LAB/log/crane.log" 2>&1 || die "crane $1 failed: see $LAB/log/crane.log"; }

# push_platform TARGET ARCH ENTRYPOINT LAYER...: crane gzips with Go, as upstream's builds do.
# The label gives each tag a digest of its own, even where one stand-in serves for several.
push_platform() {
  local target=$1 arch=$2 entrypoint=$3 name flags=(); shift 3
  for name; do flags+=(-f "$CONDA/layers/$name.tar"); done
  crane append "${flags[@]}" -t "$target"
  crane mutate "$target" --set-platform "linux/$arch" --entrypoint "$entrypoint" \
    -e PATH=/usr/local/bin:/usr/sbin:/usr/bin --label "version=${target##*:}" -t "$target"
}

# push IMAGE ENTRYPOINT LAYER...: as upstream has it, a Docker manifest list over NAME-ARCH:TAG.
# A tag is made anew if it was last made of other layers.
push() {
  local target=$LOCAL_REGISTRY/${1#*/} record=$CONDA/pushed/${1//[\/:]/_}; shift
  local amd64=${target%:*}-amd64:${target##*:} arm64=${target%:*}-arm64:${target##*:}
  [[ ! -f $record || $(<"$record") != "$*" ]] || return 0
  push_platform "$amd64" amd64 "$@"
  push_platform "$arm64" arm64 "$1" arm64
  # The real platform comes last, which catches a client that takes the first entry.
  crane index append --docker-empty-base -m "$arm64" -m "$amd64" -t "$target"
  rm -rf "$LAB"/fetched/conda-forge-*/images/"${record##*/}"
  install -D -m 644 /dev/stdin "$record" <<<"$*"
}

# push_etcd IMAGE. As upstream's, the images that kubeadm names have etcdutl only from 3.6.5.
push_etcd() {
  case ${1##*:} in
    "$NEWEST_ETCD"-*) push "$1" etcd base "etcd-$NEWEST_ETCD" "etcdutl-$NEWEST_ETCD" ;;
    3.5.*) push "$1" etcd base etcd-3.5.16 ;;
    3.6.[0-4]-*) push "$1" etcd base "shimmed-etcd-$NEWEST_ETCD" ;;
    *) push "$1" etcd base "shimmed-etcd-$NEWEST_ETCD" "etcdutl-$NEWEST_ETCD" ;;
  esac
}

publish_etcd() {
  local etcd etcdctl etcdutl version image
  etcd=$(program etcd) etcdctl=$(program etcdctl) etcdutl=$(program etcdutl)
  layer etcd-3.5.16 program_files "$LAB"/rootfs/usr/bin/etcd{,ctl}
  layer "etcd-$NEWEST_ETCD" program_files "$etcd" "$etcdctl"
  layer "etcdutl-$NEWEST_ETCD" program_files "$etcdutl"
  layer "shimmed-etcd-$NEWEST_ETCD" shimmed_etcd_files "$etcd" "$etcdctl"
  push_etcd "registry.k8s.io/etcd:$NEWEST_ETCD-0"
  for version in $(released); do
    image=$(images_of "$CONDA/v$version/bin/kubeadm" "$version" | grep /etcd:)
    push_etcd "$image"
  done
}

# The published versions, in rising order.
released() { find "$FILES/release" -maxdepth 1 -name 'v*[0-9]' -printf '%P\n' | cut -c2- | sort -V; }

# release VERSION DIR: pushes the version's images, and lays out its binaries as dl.k8s.io does.
release() {
  local version=$1 out=$2/bin/linux/amd64 bin=$CONDA/v$1/bin name image images
  say "publishing v$version"
  conda_install "v$version" "kubernetes-server=$version" "kubernetes-client=$version"
  images=$(images_of "$bin/kubeadm" "$version")
  for image in $images; do
    name=$(basename "${image%:*}")
    case $name in
      pause) push "$image" /pause pause ;;
      coredns) push "$image" coredns coredns ;;
      etcd) ;; # see publish_etcd
      *)
        layer "$name-$version" program_files "$bin/$name"
        push "$image" "$name" base "$name-$version"
        rm "$CONDA/layers/$name-$version.tar"
        ;;
    esac
  done
  mkdir -p "$out"
  for name in kubeadm kubelet kubectl; do
    ln -L "$bin/$name" "$out/"
    sha256sum <"$out/$name" | cut -d' ' -f1 | tr -d '\n' >"$out/$name.sha256"
  done
}

# What any push needs.
open_registry() {
  serve_registry
  conda_install tools coredns crane
  layer arm64 arm64_files
  layer busybox program_files "$LAB/rootfs/usr/bin/busybox"
}

lab_push() {
  local name
  [[ $1 =~ ^[a-z0-9][a-z0-9._/-]*:[A-Za-z0-9_][A-Za-z0-9._-]*$ ]] || die "'$1' is not a NAME:TAG such as addons/web:1.0"
  lock
  [[ -d $LAB/rootfs ]] || die "run 'lab prepare' first"
  open_registry
  name=name-$(sha256_of <<<"$1")
  layer "$name" name_files "$1"
  push "lab/$1" busybox busybox "$name"
  "$CRANE" digest --full-ref "$LOCAL_REGISTRY/$1"
}

conda_publish() {
  local version releases=$FILES/release
  need gcc /usr/include/stdio.h=libc6-dev
  open_registry
  serve_files
  layer base base_files
  layer pause pause_files
  layer coredns coredns_files
  push "$BUSYBOX" busybox busybox
  for version; do once "$releases/v$version" release "$version"; done
  publish_etcd
  # The newest patch of each minor is the one that stays.
  for version in $(released); do printf v%s "$version" >"$releases/stable-${version%.*}.txt"; done
}
