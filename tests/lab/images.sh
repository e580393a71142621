# The images that a node starts with. They arrive as a pull would leave them: upstream's index, the blobs of one
# platform, and a record under both the tag and the digest.
# shellcheck shell=bash

# images_of KUBEADM VERSION
images_of() { "$1" config images list --kubernetes-version "v$2" 2>/dev/null; }

# Where the source keeps an image that is named registry.k8s.io/...
located() { echo "${REGISTRY#*://}/${1#registry.k8s.io/}"; }

tls_verify() { if [[ $REGISTRY == http://* ]]; then echo false; else echo true; fi; }

raw_manifest() { skopeo inspect --raw --retry-times 5 --tls-verify="$(tls_verify)" "docker://$(located "$1")"; }

sha256_of() { sha256sum | cut -d' ' -f1; }

lab_digest() {
  local hex
  load_source
  if [[ -x $CRANE ]]; then
    "$CRANE" digest "$(located "$1")"
  else # crane comes from conda-forge, which the upstream source does not need
    hex=$(raw_manifest "$1" | sha256_of)
    echo "sha256:$hex"
  fi
}

pulled() { echo "$FETCHED/images/${1//[\/:]/_}"; }

# pull IMAGE DIR: blobs/ as in an OCI layout, and descriptor.json for what the tag names.
pull() {
  local blobs=$2/blobs/sha256 hex
  mkdir -p "$blobs"
  skopeo copy -q --retry-times 5 --src-tls-verify="$(tls_verify)" "docker://$(located "$1")" "dir:$blobs"
  rm "$blobs/version"
  mv "$blobs/manifest.json" "$blobs/$(sha256_of <"$blobs/manifest.json")"
  raw_manifest "$1" >"$2/top"
  hex=$(sha256_of <"$2/top")
  jq --arg digest "sha256:$hex" --argjson size "$(wc -c <"$2/top")" '{mediaType, $digest, $size}' "$2/top" >"$2/descriptor.json"
  mv "$2/top" "$blobs/$hex"
}

# The name that this cluster asks for. kubeadm flattens coredns/coredns in a custom repository.
name_in_cluster() {
  if [[ -z $IMAGE_REPOSITORY || $1 == "$BUSYBOX" ]]; then echo "$1"; else echo "$IMAGE_REPOSITORY/${1##*/}"; fi
}

# A node has only the images that its role runs.
runs_image() {
  case $1:$2 in
    *:*/etcd:*) [[ $1 == cp* && -z $EXTERNAL_ETCD ]] ;;
    cp*:* | w*:*/kube-proxy:* | w*:*/coredns:* | w*:*/pause:* | w*:"$BUSYBOX") true ;;
    *) false ;;
  esac
}

# import_image NODE IMAGE
import_image() {
  local layout=$CLUSTER/$1/import
  mkdir -p "$layout"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
  jq --arg name "$(name_in_cluster "$2")" '
    {schemaVersion: 2, manifests: [
      . + {annotations: {"io.containerd.image.name": ($name, ($name | sub(":[^:]*$"; "")) + "@" + .digest)}}]}
  ' "$(pulled "$2")/descriptor.json" >"$layout/index.json"
  tar -c -C "$layout" oci-layout index.json -C "$(pulled "$2")" blobs |
    lab_on "$1" ctr -n k8s.io images import --platform linux/amd64 - >/dev/null
}
