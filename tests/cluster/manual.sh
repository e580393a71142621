#!/usr/bin/env bash
# The commands of the README and the task pages are taken out of them by `pages`, and run as they stand.
# usage: manual.sh [PART...]   `listed` needs no lab, and `host` no cluster. `agent` and `rollback` come after `hop`.
# shellcheck source-path=SCRIPTDIR disable=SC2016  # Other shells and jq expand what is in single quotes.
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
PARTS=(listed host install media keys images hop editions configuration agent rollback certificates)
SITE=/root/site    # where commands run on a node
HUB=198.51.100.1
LIMIT=420          # seconds for one command
ENTER=()           # goes before each command on the desk

# ---- Running what a page says ----

# at PLACE REFERENCE: PLACE is a node, or `desk` for a folder on this machine. A question gets the answer y.
# The output goes to WORK/PLACE.log, or to WORK/$LOG.log, and then into WORK/transcript.
at() {
  local lines status=0 log=$WORK/${LOG:-$1}.log
  local launch=(timeout "$LIMIT" sh -c 'echo $PPID >"$0"; exec sh -ec "$1"')
  lines=$(pages show "$2") || exit
  if [[ $1 == desk ]]; then
    "${ENTER[@]}" env -C "$DESK" "${launch[@]}" "$WORK/${LOG:-$1}.pid" "$lines"
  else
    lab on "$1" env -C $SITE EDITOR=./editor "${launch[@]}" "/run/${LOG:-$1}.pid" "$lines"
  fi <<<y >"$log" 2>&1 || status=$?
  printf '\n[%d s] %s$ %s\n%s\n' $SECONDS "$1" "$lines" "$(cat "$log")" | tee -a "$WORK/transcript"
  return $status
}

# interrupt PLACE LOG: ends what `at` runs there.
interrupt() {
  if [[ $1 == desk ]]; then kill "$(cat "$WORK/$2.pid")"; else on "$1" sh -c 'kill "$(cat "/run/$1.pid")"' sh "$2"; fi
}

said() { contains "$2" "$WORK/$1.log"; }

# fails CODE COMMAND...
fails() {
  local status=0
  "${@:2}" || status=$?
  equal "exit code $1" "exit code $status"
}

# there NODE SCRIPT: the scenario's own commands, in the folder of the page's.
there() { on "$1" sh -ec "cd $SITE; $2"; }
site() { echo "$(disk_of "$1")$SITE"; }

# lab_flags NODE PROGRAM FLAG...: until no_lab_flags, that program's `plan` and `upgrade` get what the lab's kernel and etcd need.
lab_flags() {
  printf '#!/bin/sh\ncase $1 in plan | upgrade) set -- "$@" %s ;; esac\nexec %s "$@"\n' "${*:3}" "$2" |
    install /dev/stdin "$(disk_of "$1")/usr/local/sbin/${2##*/}"
}
no_lab_flags() { rm -f "$(disk_of "$1")"/usr/local/sbin/{sealift-node,kubeadm}; }

# ---- Files that the pages name ----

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

# ---- What is not run here ----

# elsewhere REFERENCE FILE TEXT HOW: the file runs it, by the line with that text.
elsewhere() {
  grep -qF -- "$3" "$REPO/$2" || die "$2 no longer has: $3"
  echo "  other $(pages show "$1" | sed 's/  *# .*//'): $2, $4"
}

# not_run REFERENCE WHY
not_run() { echo "  skip  $(pages show "$1" | sed 's/  *# .*//'): $2"; }

part_listed() {
  step "Every command is run here, or listed"
  pages missed "$REPO/tests/cluster/manual.sh" || die "manual.sh neither runs nor lists those"
  PASSED=$((PASSED + 1))
  elsewhere 'README.md: make test' .ci/run 'exec make test' "as written"
  elsewhere 'README.md: make setup' Makefile 'test: setup' "as a part of make test"
  elsewhere 'README.md: make build' Makefile 'scenarios: setup build' "as a part of make scenarios"
  elsewhere 'install.md: make dist' tests/cluster/installed.sh 'make -C "$REPO" dist' "with SEALIFT_BIN and DIST"
  elsewhere 'install.md: cargo install --locked --git "$URL" sealift' tests/cluster/installed.sh install_from_git "as written"
  elsewhere 'install.md: RUSTFLAGS' tests/cluster/installed.sh 'install.md: RUSTFLAGS' "as written"
  elsewhere 'install.md: dnf install' tests/cluster/installed.sh 'install.md: dnf install' "as written"
  elsewhere 'machine-images.md: journalctl' tests/cluster/baked.sh 'machine-images.md: journalctl' "as written"
  elsewhere 'certificates.md: certs sign' tests/cluster/certs.sh 'sign /root/stick' "with --yes"
  elsewhere 'certificates.md: certs import' tests/cluster/certs.sh 'import /root/stick' "with --yes"
  not_run 'README.md: make demo' "it needs the lab for itself"
  elsewhere 'registries.md: systemctl reload crio' installer/tests/runtimes/stand-in 'systemctl reload crio' "only against a stand-in"
  not_run 'media.md: sealift index 1' "it is a file's first line, and no command"
}

# ---- The connected side ----

first_bundle() {
  empty_desk
  at desk 'building.md: sealift keygen release'
  at desk 'building.md: sealift init'
  sed -i -e '/^sources:/,$d' -e "s/^  from: .*/  from: $FROM/" -e "s/^  to: .*/  to: $TO/" sealift.yaml
  sed -n '/^sources:/,$p' "$WORK/sealift.yaml" >>sealift.yaml
  at desk 'building.md: sealift build --key'
  at desk 'building.md: sealift verify'
  said desk "$(ssh-keygen -lf release | cut -d' ' -f2)"
  at desk 'scripts.md: sealift lock'
  equal false "$(tail -1 "$WORK/desk.log")"
  mv sealift.lock built.lock
  fails 2 at desk 'building.md: --locked --key'
  at desk 'building.md: sealift lock'
  cmp built.lock sealift.lock
  mv prod.sealift locked.sealift
  at desk 'building.md: --locked --key'
  cmp prod.sealift locked.sealift
  rm release release.pub
  at desk 'README.md: sealift keygen release ... sealift build'
  sealift verify prod.sealift --trust release.pub
  fails 3 sealift verify locked.sealift --trust release.pub
}

addon_images() {
  new_desk
  spec 2026.12.1 "$(addon_spec 1 $BUSYBOX)"
  at desk 'addons.md: sealift addons'
  grep -E "UNDECIDED +$BUSYBOX" "$WORK/desk.log"
  fails 2 at desk 'addons.md: sealift build --key'
  spec 2026.12.1 "$(addon_spec 1 $BUSYBOX ", acceptImages: [$BUSYBOX]")"
  at desk 'addons.md: sealift build --key'
  sealift inspect prod.sealift --output json | jq -e '.artifacts[] | select(.kind == "addon")'
}

signed_by_both() { sealift verify prod.sealift --trust release.pub --trust officer.pub --quorum 2; }

approval() {
  new_bundle
  mv prod.sealift last.sealift
  echo probe >probe
  spec 2026.12.2 'files: [{path: probe, destination: /opt/tools/probe}]'
  build
  sealift keygen officer
  fails 3 signed_by_both
  at desk 'approval.md: sealift diff last.sealift prod.sealift --trust release.pub ... sealift sign'
  said desk "+ /opt/tools/probe"
  contains "$(tar -xOf prod.sealift manifest.json | sha256sum | cut -c-64)" prod.html
  jq -e '.bomFormat == "CycloneDX" and any(.components[]; .name == "kubelet")' prod.cdx.json
  signed_by_both
  at desk 'approval.md: jq -e'
  said desk true
}

provenance() {
  new_desk
  openssl ecparam -genkey -noout -name prime256v1 -out cosign.key
  openssl pkey -in cosign.key -pubout -out cosign.pub
  echo probe >probe
  openssl dgst -sha256 -sign cosign.key probe | base64 -w0 >probe.sig
  spec 2026.12.1 $'files: [{path: probe, destination: /opt/tools/probe}]\nprovenance: {signers: [{files: [/opt/tools/*], key: cosign.pub}]}'
  build last.sealift
  cp last.sealift prod.sealift
  at desk 'provenance.md: sealift inspect'
  said desk "signature by"
  at desk 'provenance.md: openssl pkey'
  sealift inspect prod.sealift --output json |
    jq -e --arg key "$(cut -c-64 "$WORK/desk.log")" '.artifacts[].provenance.signer.key // empty | endswith($key)'
  echo another >probe
  rm probe.sig
  fails 1 sealift lock
  at desk 'provenance.md: --allow-unsigned'
  build prod.sealift --locked
  fails 1 at desk 'approval.md: jq -e'
}

signing() {
  new_bundle
  sealift keygen officer
  cp prod.sealift once.sealift
  at desk 'keys.md: sealift sign prod.sealift --export request ... --attach'
  signed_by_both
  cp once.sealift prod.sealift
  rm request/*.sig
  at desk 'keys.md: ssh-keygen -Y sign'
  at desk 'keys.md: --attach request'
  signed_by_both
  printf '#!/bin/sh\necho open sesame\n' | install /dev/stdin askpass
  SSH_ASKPASS=$DESK/askpass SSH_ASKPASS_REQUIRE=force at desk 'keys.md: ssh-keygen -p'
  SEALIFT_PASSPHRASE=wrong fails 2 build
  SEALIFT_PASSPHRASE="open sesame" build
  cmp once.sealift prod.sealift
}

# The registry and its clients get a network and a hosts file of their own.
artifacts() {
  new_bundle
  mv prod.sealift built
  ln built prod.sealift
  echo "127.0.0.1 registry.example.com" >hosts
  registry registry.example.com 127.0.0.1 unshare --net --mount sh -ec 'ip link set lo up; mount --bind hosts /etc/hosts; exec "$@"' sh
  ENTER=(nsenter --target "$REGISTRY" --net --mount env "SSL_CERT_FILE=$DESK/ca.crt" 'NO_PROXY=*' "PATH=$PATH:${ORAS%/*}")
  at desk 'ci.md: sealift push'
  rm prod.sealift
  at desk 'ci.md: sealift pull registry'
  cmp built prod.sealift
  rm prod.sealift
  at desk 'ci.md: oras pull'
  cmp built prod.sealift
  spec 2026.12.2
  build
  mv prod.sealift built
  ln built prod.sealift
  at desk 'ci.md: oras push'
  rm prod.sealift
  at desk 'ci.md: sealift pull registry'
  cmp built prod.sealift
}

smaller() {
  LIMIT=1200
  new_bundle
  at desk 'size.md: december.sealift --compact'
  spec 2027.1.1 "$(addon_spec 1)"
  at desk 'size.md: -o january.sealift ... sealift inspect'
  said desk Bytes
  (($(stat -c %s december.sealift) < $(stat -c %s prod.sealift) && $(stat -c %s january.sealift) < $(stat -c %s december.sealift)))
  sealift verify january.sealift --base december.sealift --trust release.pub
}

part_host() {
  step "The connected side"
  ORAS=$("$REPO/tools/program" oras)
  check "README, building, scripts: a key, a spec, a lock and a bundle that verifies" first_bundle
  check "addons: a candidate is listed, and fails the build until it is decided" addon_images
  check "approval: the diff, the page, the SBOM and a second signature" approval
  check "provenance: a signer's key, and a signature that is lost" provenance
  check "keys: signing without the bundle, with sealift and ssh-keygen; a passphrase" signing
  check "ci: the same bytes come back from a registry, by sealift and by oras" artifacts
  check "size: a compact bundle is smaller, and a delta smaller still" smaller
}

# ---- On a node, with no change to the cluster ----

# Each part starts from this. Each node has the usual bundle and its key in SITE, trusts that key alone,
# and has the installer by the README's lines.
new_site() {
  local node
  new_bundle
  carry_desk
  for node in cp1 w1; do
    on $node sh -ec "rm -rf $SITE /etc/sealift /usr/local/bin/sealift-node; mkdir $SITE; ln -s /media/prod.sealift /media/release.pub $SITE"
    at $node 'README.md: tar -xf ... trust add'
    has_installer $node
    there $node 'sealift-node verify prod.sealift'
  done
}

has_installer() { cmp "$SEALIFT-node" "$(disk_of "$1")/usr/local/bin/sealift-node"; }

# One page stands in for the man pages, which take cargo.
packages() {
  empty_desk
  install -D /dev/null share/man/man1/sealift.1
  "$REPO/dist/pack" "${SEALIFT%/*}" share dist
  cp dist/{SHA256SUMS,*.deb,*.tar.gz} "$(site w1)"
  at w1 'install.md: sha256sum'
  equal 2 "$(grep -c ': OK$' "$WORK/w1.log")"
  at w1 'install.md: apt-get install'
  equal "$(sealift --version)" "$(on w1 /usr/bin/sealift --version)"
  on w1 dpkg --purge sealift
  at w1 'install.md: sudo tar'
  equal "$(sealift --version)" "$(on w1 /usr/local/bin/sealift --version)"
  there w1 'tar -tzf *.tar.gz | sed -n "s|^[^/]*\(.*[^/]\)$|/usr/local\1|p" | xargs rm'
}

manual() {
  at w1 'runbook.md: sealift-node manual'
  grep '^preflight ' "$WORK/w1.log"
  at w1 'runbook.md: manual runbook'
  said w1 "## Rollback"
  at w1 'runbook.md: manual --search'
  said w1 "Free space"
}

part_install() {
  step "Installing"
  check "runbook: the installer shows its manual" manual
  check "install: the checksums, the .deb and the archive" packages
}

parts() {
  local here fixed
  here=$(site w1) fixed=$(disk_of w1)/var/tmp/prod.sealift.part001
  new_desk
  at desk 'media.md: --split 700M'
  rm "$here"/prod.sealift
  cp prod.sealift.part* "$here"
  at w1 'media.md: sealift-node verify'

  there w1 'rm -r bin SHA256SUMS* manifest.json /usr/local/bin/sealift-node'
  at w1 'media.md: | tar -xf'
  at w1 'README.md: echo "release ... trust add'
  has_installer w1
  at w1 'media.md: > prod.sealift'
  there w1 'sealift-node verify prod.sealift; rm prod.sealift'

  damage "$here/prod.sealift.part001" 3 1
  fails 3 at w1 'media.md: sealift-node verify'
  said w1 "can be repaired"
  at w1 'media.md: sealift-node repair prod.sealift -o'
  cmp prod.sealift.part001 "$fixed"
  rm "$fixed"

  # A quarter of each copy is more than the parity.
  local quarter=$(($(stat -c %s prod.sealift.part001) >> 22))
  install -D -t "$here/second" prod.sealift.part*
  damage "$here/prod.sealift.part001" $quarter $quarter
  damage "$here/second/prod.sealift.part001" $((2 * quarter)) $quarter
  fails 3 at w1 'media.md: sealift-node repair prod.sealift -o'
  at w1 'media.md: second/prod.sealift'
  cmp prod.sealift.part001 "$fixed"
  rm "$fixed"
}

part_media() {
  step "Small and bad media"
  check "media: parts, first contact with them, and repair by parity and from a copy" parts
}

quorum() {
  new_bundle
  sealift keygen officer
  sealift keygen release2
  cp officer.pub "$(site w1)"
  there w1 'rm -r /etc/sealift'
  at w1 'keys.md: sealift-node trust add release.pub ... trust quorum'
  fails 3 there w1 'sealift-node verify prod.sealift'
  there w1 'rm /usr/local/bin/sealift-node'
  fails 1 at w1 'keys.md: tar -xf ... sudo install'
  at desk 'keys.md: --key officer --trust'
  carry_desk
  at w1 'keys.md: tar -xf ... sudo install'
  has_installer w1
  there w1 'sealift-node verify prod.sealift'

  at desk 'keys.md: sealift rotate ... --key release2'
  cp rotations.json "$(site w1)"
  at w1 'keys.md: trust update'
  fails 3 there w1 'sealift-node verify prod.sealift'
  sealift sign prod.sealift --key release2
  carry_desk
  there w1 'sealift-node verify prod.sealift'
}

part_keys() {
  step "Keys"
  check "keys: a node demands two signatures, and follows a rotation" quorum
}

serving() {
  install "$CRANE" "$(disk_of w1)/usr/local/bin/crane"
  LOG=serve at w1 'registries.md: sealift-node serve' &
  trap 'interrupt w1 serve' EXIT
  eventually 60 at w1 'registries.md: crane digest'
  said w1 "$(lab digest registry.k8s.io/kube-apiserver:v$TO)"
}

pushing() {
  local root
  root=$(disk_of w1)
  empty_desk
  echo sesame | tee "$(site w1)/password.txt" | htpasswd -Bci htpasswd deploy
  registry harbor.example $HUB nsenter --net=/run/netns/sealift-lab-hub
  install -D -t "$root/etc/containerd/certs.d/harbor.example" ca.crt
  echo "$HUB harbor.example" >>"$root/etc/hosts"
  at w1 'registries.md: sealift-node push'
  there w1 "curl -fsS -u deploy:sesame --cacert /etc/containerd/certs.d/harbor.example/ca.crt \
    https://harbor.example/v2/k8s/kube-apiserver/tags/list" | jq -e --arg tag v$TO '.tags == [$tag]'
}

is_upstreams() { equal "$(curl -fsSL "$LAB_BINARIES/v$TO/bin/linux/amd64/kubelet.sha256")  -" "$(sha256sum <"$1")"; }

extracting() {
  at w1 'kubespray.md: sealift-node extract'
  is_upstreams "$(site w1)/unpacked/bin/v$TO/amd64/kubelet"
}

baking() {
  local image
  image=$(disk_of w1)/mnt/image
  rm -rf "$image"
  cp -a "$LAB_DIR/rootfs" "$image"
  printf 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "%s"\n' \
    "$(grep -om1 'registry.k8s.io/pause:[0-9.]*' "$DESK/sealift.lock")" >"$image/etc/containerd/config.toml"
  at w1 'machine-images.md: --root /mnt/image'
  is_upstreams "$image/usr/bin/kubelet"
  test -L "$image/etc/systemd/system/kubelet.service.wants/sealift-images.service"
  rm -rf "$image"
}

inventory() {
  at cp1 'preflight.md: inventory --cluster'
  for reference in 'preflight.md: sealift init' 'building.md: sealift init --inventory'; do
    empty_desk
    cp "$(site cp1)/inventory.yaml" .
    at desk "$reference"
    grep -E "^ +from: .?v?$FROM" sealift.yaml
    grep '^inventory: .*inventory.yaml' sealift.yaml
  done
}

part_images() {
  step "Other ways out of a bundle, and the inventory"
  CRANE=$("$REPO/tools/program" crane)
  check "machine-images: a root gets the kubelet and the first boot's unit" baking
  check "kubespray: extract gives upstream's kubelet" extracting
  check "registries: serve answers with upstream's digest" serving
  check "registries: push logs in, and sets the tag" pushing
  check "preflight, building: the cluster's inventory becomes a spec" inventory
}

# ---- Upgrades ----

planning() {
  at cp1 'preflight.md: sealift-node plan prod.sealift'
  said cp1 "Not checked from here: w1"
  for reference in 'preflight.md: plan prod.sealift --cluster' 'cluster.md: sealift-node plan' 'runbook.md: sealift-node plan'; do
    at cp1 "$reference"
    said cp1 "Upgrade from v$FROM to v$TO"
    fails 1 grep "Not checked" "$WORK/cp1.log"
  done
}

staging() {
  at w1 'runbook.md: sealift-node verify'
  said w1 "$(ssh-keygen -lf "$WORK/release.pub" | cut -d' ' -f2)"
  at w1 'runbook.md: stage prod.sealift --dry-run'
  said w1 "Would stage v$TO"
  equal 0 "$(on w1 ctr -n k8s.io images list --quiet | grep -c "kube-proxy:v$TO")"
  at w1 'runbook.md: sealift-node stage prod.sealift'
  on w1 ctr -n k8s.io images list --quiet | grep "kube-proxy:v$TO"
}

# The conductor waits for w1, which gives the pause its time.
hop() {
  LIMIT=1200
  LOG=upgrade at cp1 'README.md: sudo sealift-node upgrade prod.sealift' &
  local conductor=$!
  eventually 120 at cp1 'runbook.md: sealift-node pause'
  at cp1 'runbook.md: sealift-node status'
  said cp1 "cp1 (paused)"
  on cp1 sealift-node resume
  at w1 'runbook.md: sealift-node upgrade'
  wait $conductor
  nodes_ready $TO
}

evidence() {
  at cp1 'runbook.md: kubectl get events'
  said cp1 UpgradeStepDone
  at w1 'runbook.md: journalctl'
  said w1 "v$TO"
  for reference in 'runbook.md: --report' 'cluster.md: --report'; do
    rm -f "$(site cp1)/report.tar"
    at cp1 "$reference"
    tar -xOf "$(site cp1)/report.tar" --wildcards '*status.json' | jq -e --arg version $TO '.kubelet | endswith($version)'
  done
}

part_hop() {
  local node
  step "The upgrade; the control plane's output is $WORK/upgrade.log"
  for node in cp1 w1; do lab_flags $node /usr/local/bin/sealift-node "${LAB_FLAGS[@]}"; done
  check "preflight, cluster, runbook: the plan, with and without the worker's checks" planning
  check "runbook: a dry run stages nothing, and stage imports the images" staging
  must "README, runbook: after a pause, both nodes reach v$TO" hop
  for node in cp1 w1; do no_lab_flags $node; done
  check "runbook, cluster: Events, the kubelet's log and the support report" evidence
}

addon() {
  local level=$RANDOM
  new_desk
  edition "$(addon_spec $level)"
  at cp1 'addons-on-site.md: sealift-node plan ... sealift-node status'
  said cp1 "ConfigMap kube-system/web"
  grep -E "^Addon +web: .*$level" "$WORK/cp1.log"
  equal $level "$(kubectl -n kube-system get configmap web -o 'jsonpath={.data.level}')"
}

# stopped_once PLACE UPGRADE UNIT STOP: the command UPGRADE is left, the units are stopped, and UPGRADE then finishes.
# The bundle needs an addon, which must stay ready for 10 s and so keeps the installers running.
stopped_once() {
  local node
  LOG=attached at "$1" "$2" &
  for node in cp1 w1; do eventually 120 on $node systemctl is-active "$3"; done
  interrupt "$1" attached
  wait $! || true
  for node in cp1 w1; do
    on $node pgrep -x sealift-node
    at $node "$4"
    fails 1 on $node pgrep -x sealift-node
  done
  at "$1" "$2"
  has_edition
}

over_ssh() {
  new_desk
  edition "$(addon_spec $RANDOM)"
  stopped_once cp1 'cluster.md: sudo sealift-node upgrade' sealift-upgrade 'cluster.md: systemctl stop'
}

# on_both REFERENCE
on_both() {
  at w1 "$1" &
  at cp1 "$1"
  wait $!
  has_edition
}

skipping() {
  new_desk
  edition
  on_both 'preflight.md: --skip-check package-managed,bare-pods'
}

three_media() {
  trap 'rm -rf "$LAB_MEDIA"/[abc]' EXIT
  new_desk
  edition
  build prod.sealift --split "$(($(stat -c %s prod.sealift) * 2 / 5 / 1024))K"
  mkdir "$LAB_MEDIA"/{a,b,c}
  mv prod.sealift.part001 "$LAB_MEDIA/a"
  mv prod.sealift.part002 "$LAB_MEDIA/b"
  mv prod.sealift.part003 "$LAB_MEDIA/c"
  on_both 'media.md: /media/a'
}

playing() {
  new_desk
  edition "$(addon_spec $RANDOM)"
  ln -s "$REPO/ansible" .
  cat >inventory <<E
cp1 ansible_host=$(lab address cp1)
w1 ansible_host=$(lab address w1)
[all:vars]
ansible_user=root
ansible_python_interpreter=/usr/bin/python3
ansible_ssh_private_key_file=$LAB_DIR/cluster/id_ed25519
ansible_ssh_common_args=-F /dev/null -o UserKnownHostsFile=$LAB_DIR/cluster/known_hosts
E
  ENTER=(lab hub env "PATH=$PATH:${PLAYBOOK%/*}" "ANSIBLE_HOME=$DESK/home" LC_ALL=C.UTF-8)
  stopped_once desk 'ansible.md: export ... ansible-playbook' sealift-ansible 'ansible.md: systemctl stop'
  cmp prod.sealift "$(disk_of w1)/var/lib/sealift/ansible/files/prod.sealift"
}

part_editions() {
  step "Each page's way to upgrade, with a bundle that brings a new file"
  PLAYBOOK=$("$REPO/tools/program" ansible-playbook)
  check "addons-on-site: the diff, the addon and its status" addon
  check "cluster: installers are stopped, and the same command finishes" over_ssh
  check "ansible: so does the same play" playing
  check "preflight: with checks skipped" skipping
  check "media: from parts on three media" three_media
}

# ---- Configuration ----

max_pods_are() { equal "$1" "$(kubectl get nodes -o 'jsonpath={.items[*].status.capacity.pods}')"; }

declaring() {
  echo "registryBurst: 22" >>"$KUBELET_CONFIG"
  printf '#!/bin/sh\nsed -i "s/^\\( *\\)registryBurst: 22/&\\n\\1maxPods: 55/" "$1"\n' | install /dev/stdin "$(site cp1)/editor"
  at cp1 'configuration.md: config adopt'
  at cp1 'configuration.md: $EDITOR'
  at cp1 'configuration.md: --cluster --dry-run'
  said cp1 "maxPods: 55"
  fails 1 grep 'maxPods: 55' "$KUBELET_CONFIG"
  at cp1 'configuration.md: sealift-node config apply cluster.yaml --cluster'
  eventually 60 max_pods_are "110 55"
  at cp1 'configuration.md: config diff'
  said cp1 "w1: as declared"
}

# w1 becomes as it was before the document, like a node that has just joined.
joining() {
  cp "$WORK/kubelet.yaml" "$KUBELET_CONFIG"
  on w1 rm -r /var/lib/sealift/config
  at w1 'configuration.md: config show ... --this-node'
  contains "maxPods: 55" "$KUBELET_CONFIG"
}

by_hand() {
  cp "$WORK/kubelet.yaml" "$KUBELET_CONFIG"
  on w1 rm -rf /root/patches-1.34
  lab_flags w1 /usr/bin/kubeadm "${LAB_FLAGS[@]:0:2}"
  trap 'no_lab_flags w1' EXIT
  at w1 'configuration.md: config patches ... kubeadm upgrade'
  contains "maxPods: 55" "$KUBELET_CONFIG"
}

part_configuration() {
  step "Configuration"
  KUBELET_CONFIG=$(disk_of w1)/var/lib/kubelet/config.yaml
  cp "$KUBELET_CONFIG" "$WORK/kubelet.yaml"
  check "configuration: a hand edit is adopted, added to and applied" declaring
  check "configuration: one node catches up" joining
  check "configuration: kubeadm by hand keeps the settings" by_hand
}

# ---- The agent ----

agent_installs() {
  at cp1 'agent.md: agent install --cluster'
  kubectl -n kube-system rollout status daemonset/sealift-agent --timeout=120s
  at cp1 'agent.md: agent manifests'
  lab on cp1 kubectl diff --server-side --field-manager=sealift -f - <"$WORK/cp1.log"
  at cp1 'agent.md: get pods'
  equal 2 "$(grep -c Running "$WORK/cp1.log")"
  at cp1 'agent.md: journalctl'
  said cp1 "Started sealift-agent"
  on w1 sealift-node agent uninstall
  at w1 'agent.md: sealift-node agent install --trust release.pub'
  on w1 systemctl is-active sealift-agent
}

# The page's own resource. Its window is taken out for the real run, since today may be no Saturday.
agent_upgrades() {
  new_desk
  edition
  cp prod.sealift "$(disk_of w1)/var/lib/sealift/bundles/"
  sed -n '/^ *```yaml/,/^ *```$/ { /```$/ q; /```/! p }' "$REPO/docs/agent.md" | lab on cp1 kubectl apply -f -
  at cp1 'agent.md: --timeout=10m ... jsonpath'
  said cp1 "v$TO"
  fails 1 cmp edition "$(disk_of w1)/etc/edition"
  kubectl patch upgrade/december --type=merge --patch '{"spec": {"dryRun": false, "window": null}}'
  LOG=watch at cp1 'agent.md: --watch' &
  trap 'interrupt cp1 watch' EXIT
  at cp1 'agent.md: --timeout=4h'
  has_edition
  eventually 20 grep -E 'Succeeded.* Done' "$WORK/watch.log"
}

agent_uninstalls() {
  at cp1 'agent.md: agent uninstall'
  equal "[]" "$(kubectl get crd -o json | jq -c .items)"
  fails 1 on w1 systemctl cat sealift-agent
}

part_agent() {
  step "The agent"
  check "agent: it is installed on the cluster, and on one node" agent_installs
  check "agent: a dry run, and an upgrade that is watched" agent_upgrades
  check "agent: it is removed" agent_uninstalls
}

# ---- Rollback ----

restoring() {
  there cp1 'cp /var/lib/sealift/backup/*/etcd.db .'
  at cp1 'runbook.md: etcdutl'
  there cp1 'etcdutl snapshot status restored/member/snap/db -w json' | jq -e '.revision > 1000000000'
}

rolling_back() {
  kubectl create configmap later
  at cp1 'runbook.md: rollback --cluster --dry-run'
  said cp1 default/later
  nodes_ready $TO
  at cp1 'runbook.md: sealift-node rollback --cluster'
  nodes_ready $FROM
  fails 1 kubectl get configmap later
}

part_rollback() {
  step "Rollback"
  check "runbook: etcdutl restores the snapshot, with its revision ahead" restoring
  check "runbook: the cluster is back at v$FROM, without what was made since" rolling_back
}

# ---- Certificates ----

served() { on cp1 sh -c 'openssl s_client -connect 127.0.0.1:6443 2>/dev/null | openssl x509'; }
ca_of() { cat "$(disk_of "$1")/etc/kubernetes/pki/ca.crt"; }

renewal() {
  local before
  before=$(served)
  at cp1 'certificates.md: certs check'
  said cp1 apiserver.crt
  grep '^w1' "$WORK/cp1.log"
  at cp1 'certificates.md: sudo sealift-node certs renew --cluster'
  served | grep BEGIN
  [[ $(served) != "$before" ]]
}

rotation() {
  ca_of cp1 >"$DESK/old.crt"
  at cp1 'certificates.md: rotate-ca trust'
  equal 2 "$(ca_of w1 | grep -c BEGIN)"
  at cp1 'certificates.md: rotate-ca reissue'
  fails 2 openssl verify -CAfile "$DESK/old.crt" <(served)
  at cp1 'certificates.md: rotate-ca drop'
  equal 1 "$(ca_of w1 | grep -c BEGIN)"
  openssl verify -CAfile <(ca_of w1) <(served)
}

part_certificates() {
  step "Certificates"
  check "certificates: they are listed, and the API server gets a new one" renewal
  check "certificates: after three phases, only a new CA is trusted" rotation
}

(($#)) || set -- "${PARTS[@]}"
for part; do [[ " ${PARTS[*]} " == *" $part "* ]] || die "'$part' is none of ${PARTS[*]}"; done
if [[ $1 == listed ]]; then
  part_listed
  shift
  (($#)) || exit 0
fi

begin $FROM $TO
DESK=$WORK/desk
export PATH=${SEALIFT%/*}:$PATH SEALIFT_CACHE=$WORK/cache-desk
must "the spec locks" write_spec $FROM $TO
for part; do
  if [[ $part != host && $part != listed ]]; then
    [[ -n ${UP:-} ]] || cluster_up --python $FROM cp1 w1
    UP=1
    must "README: first contact on both nodes" new_site
  fi
  "part_$part"
done
rm -rf "$DESK"
