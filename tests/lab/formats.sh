# Makes a recipe into a deb or an rpm, and a directory of those into a signed repository.
# shellcheck shell=bash disable=SC2034  # The recipes read the conditions.

# ---- Keys. gpg starts an agent, which must not keep the lab's lock. ----

lab_gpg() { gpg --homedir "$LAB/gnupg" --batch --yes --quiet "$@" 8>&- 9>&-; }
stop_gpg_agent() { gpgconf --homedir "$LAB/gnupg" --kill all; }

# make_key NAME FILE
make_key() {
  install -d -m 700 "$LAB/gnupg"
  lab_gpg --list-secret-keys "<$1@lab.example>" >/dev/null 2>&1 ||
    lab_gpg --passphrase '' --quick-generate-key "The lab's $1 repository <$1@lab.example>" rsa2048 sign never
  lab_gpg --armor --export "<$1@lab.example>" >"$2"
}

# sign KEY HOW FILE SIGNATURE
sign() { lab_gpg --local-user "<$1@lab.example>" --digest-algo SHA256 --armor "$2" --output "$4" "$3"; }

# ---- Packages ----

# script PACKAGE NAME CODE: it first waits while /run/stall-PACKAGE-NAME exists, so that a scenario can cut the power there.
script() {
  cat <<E
stall=/run/stall-$1-$2
if [ -e \$stall ]; then echo reached >\$stall; fi
while [ -e \$stall ]; do sleep 1; done
$3
E
}

# write_deb NAME VERSION-RELEASE DIR
write_deb() {
  local control=$TREE/DEBIAN name code
  mkdir "$control"
  {
    printf '%s\n' "Package: $1" "Version: $2" "Architecture: amd64" "Maintainer: The lab <lab@lab.example>" \
      "Installed-Size: $(du -sk "$TREE" | cut -f1)" "Section: admin" "Priority: optional"
    [[ -z $DEPENDS ]] || sed -E 's/ ([<>=]+ [^,]+)/ (\1)/g; s/, /,/g; s/^/Depends: /' <<<"$DEPENDS"
    echo "Description: $1, as the lab packages it"
  } >"$control/control"
  [[ -z $CONFFILE ]] || echo "$CONFFILE" >"$control/conffiles"
  for name in postinst prerm postrm; do
    code=${name^^}
    [[ -z ${!code} ]] || { printf '#!/bin/sh\nset -e\n'; script "$1" "$name" "${!code}"; } | put "/DEBIAN/$name" 755
  done
  dpkg-deb --root-owner-group -Zxz -z0 --build "$TREE" "$3/$1_$2_amd64.deb" >/dev/null
}

rpm_spec() {
  local directory
  printf '%s\n' "Name: $1" "Version: ${2%-*}" "Release: ${2##*-}" "Summary: $1, as the lab packages it" \
    "License: Apache-2.0" "AutoReqProv: no" ${DEPENDS:+"Requires: $DEPENDS"} ${PROVIDES:+"Provides: $PROVIDES"} \
    %description "%{summary}." %install "cp -a '$TREE/.' '%{buildroot}'"
  [[ -z $POSTINST ]] || { echo %post; script "$1" postinst "$POSTINST"; }
  [[ -z $PRERM ]] || { echo %preun; script "$1" prerm "$PRERM"; }
  [[ -z $POSTRM ]] || { echo %postun; script "$1" postrm "$POSTRM"; }
  echo %files
  for directory in "${DIRECTORIES[@]}"; do echo "%dir $directory"; done
  find "$TREE" -type f -printf '/%P\n' | sed "s|^$CONFFILE\$|%config(noreplace) &|"
}

# write_rpm NAME VERSION-RELEASE DIR KEY. With no __os_install_post, nothing strips the binaries.
write_rpm() {
  local top=${TREE%/*} log=$LAB/log/rpmbuild.log
  rpm_spec "$1" "$2" >"$top/spec"
  {
    rpmbuild -bb "$top/spec" -D "_topdir $top" -D "_dbpath $top/db" -D "_rpmdir $top" -D "__os_install_post %{nil}" \
      -D "debug_package %{nil}" -D "_build_id_links none" -D "_binary_payload w1.zstdio" -D "_buildhost lab.example" &&
      rpmsign --addsign -D "__gpg $(command -v gpg)" -D "_gpg_path $LAB/gnupg" -D "_gpg_name $4@lab.example" \
        -D "_gpg_digest_algo sha256" "$top"/x86_64/*.rpm
  } </dev/null >"$log" 2>&1 9>&- || die "could not make the rpm of $1: see $log"
  mv "$top"/x86_64/*.rpm "$3/"
}

# package FORMAT KEY DIR NAME VERSION-RELEASE [RECIPE ARGUMENT...]: the recipe is by default NAME's, given VERSION.
# shellcheck disable=SC2016  # The conditions are for the package's scripts to expand.
package() {
  local FORMAT=$1 key=$2 dir=$3 name=$4 version=$5; shift 5
  local TREE=$LAB/run/package/tree DEPENDS='' PROVIDES='' CONFFILE='' DIRECTORIES=() POSTINST='' PRERM='' POSTRM=''
  local FIRST_INSTALL REMOVAL
  FIRST_INSTALL=$(by_format '[ "$1" = configure ] && [ -z "$2" ]' '[ "$1" = 1 ]')
  REMOVAL=$(by_format '[ "$1" = remove ]' '[ "$1" = 0 ]')
  (($#)) || set -- "recipe_$name" "${version%-*}"
  rm -rf "${TREE%/*}"
  mkdir -p "$TREE" "$dir"
  "$@"
  "write_$FORMAT" "$name" "$version" "$dir" "$key"
  rm -rf "${TREE%/*}"
}

# ---- Repositories ----

# index_deb KEY REPOSITORY POOL INDEX FIELD...: POOL and INDEX are relative to REPOSITORY. Release lies above the
# index's component, if it has one.
index_deb() (
  local key=$1 pool=$3 index=$4 sum file
  cd "$2" || exit
  shift 4
  cp "$LAB/keys/$key.asc" Release.key
  mkdir -p "$(dirname "$index")"
  dpkg-scanpackages --multiversion "$pool" >"$index" 2>"$LAB/log/dpkg-scanpackages.log"
  gzip -nkf "$index"
  if [[ $index == dists/* ]]; then
    cd "${index%/*/*/*}" || exit
    index=${index#dists/*/}
  fi
  {
    printf '%s\n' "$@" "Architectures: amd64" "Date: $(LC_ALL=C date -u '+%a, %d %b %Y %T UTC')"
    for sum in MD5Sum:md5sum SHA1:sha1sum SHA256:sha256sum; do
      echo "${sum%:*}:"
      for file in "$index" "$index.gz"; do echo " $("${sum#*:}" "$file" | cut -d' ' -f1) $(wc -c <"$file") $file"; done
    done
  } >Release
  sign "$key" --clearsign Release InRelease
  sign "$key" --detach-sign Release Release.gpg
)

# index_rpm KEY REPOSITORY
index_rpm() {
  local repomd=$2/repodata/repomd.xml
  rm -rf "$2"/{,.}repodata
  createrepo_c --quiet --no-database --general-compress-type gz "$2"
  sign "$1" --detach-sign "$repomd" "$repomd.asc"
  cp "$LAB/keys/$1.asc" "$repomd.key"
}
