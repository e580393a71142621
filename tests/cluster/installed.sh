#!/usr/bin/env bash
# sealift is installed from the .deb, the .rpm, the archive and a git URL. With the checkout hidden, each builds a bundle
# that upgrades a node. The git URL serves the last commit. SEALIFT_INSTALL_FLAGS, such as --debug, go to `cargo install`.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 PACKAGED=1.34.0 FROM_GIT=1.34.3
BUILT=$(dirname "$SEALIFT")
read -ra INSTALL_FLAGS <<<"${SEALIFT_INSTALL_FLAGS:-}"
# sudo keeps the user's cargo on PATH, but not the home directory that has its toolchain.
OWNERS_HOME=$(getent passwd "${SUDO_USER:-root}" | cut -d: -f6)
export RUSTUP_HOME=${RUSTUP_HOME:-$OWNERS_HOME/.rustup}

# away COMMAND...: runs it in WORK, where the checkout and the programs that it built are empty directories.
# shellcheck disable=SC2016  # The inner shell expands these.
away() {
  unshare --mount sh -ec 'cd "$1"; mount -t tmpfs none "$2"; mount -t tmpfs none "$3"; shift 3; exec "$@"' \
    sh "$WORK" "$BUILT" "$REPO" "$@"
}

# dpkg judges the dependencies by a copy of this machine's database.
install_deb() {
  install -D -m 644 /var/lib/dpkg/status "$WORK/deb/var/lib/dpkg/status"
  dpkg --root "$WORK/deb" --log /dev/null --no-triggers --install "$WORK"/dist/*.deb
}

# This machine has no rpm database. So dnf's configuration names another root, where one package provides for the system.
# shellcheck disable=SC2016  # The inner shell expands these.
install_rpm() {
  { printf '%s\n' 'Name: system' 'Version: 1' 'Release: 1' 'Summary: -' 'License: -'
    rpm -qp --requires "$WORK"/dist/*.rpm | sed -e '/^rpmlib/d' -e 's/^/Provides: /'
    printf '%s\n' %description %files; } >"$WORK/system.spec"
  rpmbuild -bb --define "_topdir $WORK/rpmbuild" "$WORK/system.spec"
  rpm --root "$WORK/rpm" --install "$WORK"/rpmbuild/RPMS/*/*.rpm
  mkdir -p "$WORK/dnf"
  printf '%s\n' '[main]' "installroot=$WORK/rpm" reposdir=/dev/null plugins=0 assumeyes=1 >"$WORK/dnf/dnf.conf"
  away sh -ec 'mount --bind dnf /etc/dnf; cd dist; exec sh -ec "$1"' sh "$(pages show 'install.md: dnf install')"
}

install_archive() {
  mkdir -p "$WORK/archive/usr"
  tar -xzf "$WORK"/dist/*.tar.gz -C "$WORK/archive/usr" --strip-components 1
}

# cargo_install WAY LINE
cargo_install() {
  away env URL="file://$WORK/sealift.git" CARGO_INSTALL_ROOT="$WORK/$1/usr" CARGO_TARGET_DIR="$WORK/cache-cargo" \
    sh -ec "$2 \"\$@\"" sh "${INSTALL_FLAGS[@]}"
}

# shellcheck disable=SC2016  # The page has that variable.
install_from_git() {
  git clone -q --bare "$REPO" "$WORK/sealift.git"
  cargo_install git "$(pages show 'install.md: cargo install --locked --git "$URL" sealift')"
}

pages_installer_serves() {
  cargo_install page "$(pages show 'install.md: RUSTFLAGS')"
  away git/usr/bin/sealift build --locked --key release --cache cache-shared -o page.sealift --installer page/usr/bin/sealift-node
}

# build_by WAY
build_by() { away "$1/usr/bin/sealift" build --locked --key release --cache cache-shared -o "$1.sealift"; }

follow_advice() {
  local status=0 advice
  build_by git 2>"$WORK/advice" || status=$?
  equal 2 $status
  advice=$(sed -n 's/^ next: make a static one with: //p' "$WORK/advice")
  [[ -n $advice ]] || die "no command in: $(cat "$WORK/advice")"
  cargo_install git "$advice"
}

# upgrade_by WAY VERSION
upgrade_by() {
  step "Upgrading to v$2 with the bundle from the $1 install"
  carry "$1"
  SEALIFT=$WORK/$1/usr/bin/sealift must "the bundle's installer is the one that was installed" first_contact cp1
  start_upgrade cp1
  finish_installers
  check "the node is Ready at v$2" nodes_ready "$2"
}

begin $FROM $PACKAGED $FROM_GIT
"$REPO/tools/need" sudo dnf

step "Installing from the packages and the archive"
must "make dist succeeds" make -C "$REPO" dist SEALIFT_BIN="$BUILT" DIST="$WORK/dist"
check "the checksums hold" env -C "$WORK/dist" sha256sum --strict -c SHA256SUMS
check "the checkout can be hidden" away test ! -e "$REPO/Cargo.toml" -a ! -e "$SEALIFT"
must "the spec locks" write_spec $FROM $PACKAGED
for way in deb rpm archive; do
  must "the $way installs" "install_$way"
  must "its sealift builds a bundle" build_by $way
done
# So one upgrade speaks for all three.
for way in rpm archive; do
  check "the $way's bundle is the deb's, byte for byte" cmp "$WORK/deb.sealift" "$WORK/$way.sealift"
done

step "Installing from a git URL"
must "cargo installs sealift" install_from_git
must "the spec locks" write_spec $PACKAGED $FROM_GIT
must "sealift names a command that installs a static installer" follow_advice
must "then it builds a bundle" build_by git
check "the manual's command for the installer serves too" pages_installer_serves

cluster_up $FROM cp1
upgrade_by deb $PACKAGED
upgrade_by git $FROM_GIT
