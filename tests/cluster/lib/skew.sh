# Watching version skew from the host.
# shellcheck shell=bash

SAMPLER=''

start_sampler() {
  "$REPO/tests/cluster/skew" sample >"$WORK/skew.log" &
  SAMPLER=$!
  must "the sampler sees an API server" eventually 30 grep -q kube-apiserver "$WORK/skew.log"
}

stop_sampler() {
  check "the sampler ran to the end" kill "$SAMPLER"
  wait "$SAMPLER" || true
}

no_skew() { "$REPO/tests/cluster/skew" judge <"$WORK/skew.log"; }

# sampled NODE PROGRAM VERSION...: the sampler saw just these versions, in this order.
sampled() {
  equal "${*:3}" "$(awk -v node="$1" -v program="$2" '$2 == node && $3 == program { print $4 }' "$WORK/skew.log" | uniq | xargs)"
}
