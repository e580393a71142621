#!/usr/bin/env bash
# `plan` against a real API server with 1,000 Nodes and 30,000 Pods, beside kubectl listing them. A test makes the cluster.
# usage: large-cluster.sh     Needs `make build` or SEALIFT_BIN, and 4 GB of memory.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
cd "$REPO" || exit
SEALIFT_TEST_MEASURE=$BENCH/measure SEALIFT_TEST_PROGRAM=$SEALIFT-node SEALIFT_TEST_SAMPLES=$WORK \
  quietly cargo test --workspace --locked --test api_server -- --ignored large::
ratio "plan, 1,000 Nodes and 30,000 Pods" s "$(seconds plan)" "$(seconds kubectl)" 0.5
ratio "  its CPU time" s "$(median plan 2)" "$(median kubectl 2)" 0.5
ratio "  its memory" MB "$(memory plan)" "$(memory kubectl)" 0.5
report
exit $((MISSED > 0))
