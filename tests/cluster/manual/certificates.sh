# Certificates.
# shellcheck shell=bash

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
