# A node's disks: an overlay on the shared node disk, and volumes that can be made to run full.
# shellcheck shell=bash

volume_dir() { echo "$CLUSTER/$1/volumes/${2##*/}"; }

# disk_layer NAME DIR PACKAGES SCRIPT: what those packages, and then the script, change on the node disk.
# The mount namespace takes the mounts with it.
disk_layer() {
  local scratch=$LAB/run/$1-layer log=$LAB/log/$1-layer.log
  say "building the $1 layer"
  rm -rf --one-file-system "$scratch"
  mkdir -p "$2" "$scratch"/{work,root}
  unshare --mount bash -es "$LAB/rootfs" "$2" "$scratch" "$3" "$4" >"$log" 2>&1 <<'E' || die "could not install $3: see $log"
root=$3/root
mount -t overlay overlay -o "lowerdir=$1,upperdir=$2,workdir=$3/work" "$root"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
cp --remove-destination /etc/hosts /etc/resolv.conf "$root/etc/"
DEBIAN_FRONTEND=noninteractive chroot "$root" sh -ec "
  apt-get update -o Acquire::Languages=none --error-on=any
  apt-get install -y --no-install-recommends -o DPkg::Options::=--force-unsafe-io $4
  $5" </dev/null
E
  rm -rf --one-file-system "$scratch"
}

python_layer() { disk_layer python "$1" python3 'apt-get clean; rm -r /var/lib/apt/lists/*'; }

# containerd's overlays cannot lie on another overlay, so it always has a volume.
create_disks() {
  local dir=$CLUSTER/$1 name lower=$LAB/rootfs
  if [[ $(format_of "$1") == rpm ]]; then
    lower=$LAB/rpm-layer:$lower # dnf has brought Python
  elif [[ -n $PYTHON ]]; then
    lower=$LAB/python-layer:$lower
  fi
  mkdir -p "$dir"/{upper,work,rootfs,volumes/containerd}
  mount -t overlay overlay -o "lowerdir=$lower,upperdir=$dir/upper,workdir=$dir/work" "$dir/rootfs"
  [[ -n $DISK_SIZE ]] || return 0
  for name in containerd sealift; do
    truncate -s "$DISK_SIZE" "$dir/$name.img"
    mkfs.ext4 -q -m 0 "$dir/$name.img"
    mkdir -p "$dir/volumes/$name"
    mount -o loop,noinit_itable "$dir/$name.img" "$dir/volumes/$name"
  done
}

unmount_disks() {
  local dir
  for dir in "$CLUSTER/$1"/volumes/* "$CLUSTER/$1/rootfs"; do
    ! mountpoint -q "$dir" || retry 10 umount "$dir" || umount --lazy "$dir"
  done
}

# filler NODE PATH. Without a filesystem of its own, it would be the host's disk that runs full.
filler() {
  local dir
  dir=$(volume_dir "$1" "$2")
  if [[ $2 != /var/lib/containerd && $2 != /var/lib/sealift ]] || ! mountpoint -q "$dir"; then
    die "$2 on $1 cannot be filled: /var/lib/containerd and /var/lib/sealift can, after 'lab up --disk-size SIZE'"
  fi
  echo "$dir/.lab-filler"
}

lab_fill() {
  local file leave available
  file=$(filler "$1" "$2")
  leave=$(numfmt --from=iec "${3:-0}")
  rm -f "$file"
  sync -f "${file%/*}"
  available=$(df -B1 --output=avail "${file%/*}" | tail -1)
  ((available > leave)) || return 0
  # The file's own extents take room, so asking for all that is left may fail, having taken it.
  fallocate -l $((available - leave)) "$file" 2>/dev/null || [[ -s $file ]] || die "could not fill $2 on $1"
}

lab_free() {
  local file
  file=$(filler "$1" "$2")
  rm -f "$file"
  sync -f "${file%/*}"
}
