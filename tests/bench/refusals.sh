#!/usr/bin/env bash
# Time and memory of refusing each kind of hostile bundle, and of reading a large manifest. The command-line tests
# make the cases and judge the outcome; this measures the commands that they run.
# usage: refusals.sh     Needs `make build`, or SEALIFT_BIN.
set -euo pipefail
cd "$(dirname "$0")/../.."
tools/need /usr/bin/time=time
export LC_ALL=C

most_seconds=1 most_mb=100
cases="
One signature short of the quorum|keys::one_signature_short
A duplicate signer|keys::one_key_never_counts_twice
A revoked key|keys::a_revoked_key
A replayed bundle|terms::a_replayed_bundle
A signature from another namespace|keys::a_signature_from_another_namespace
A bundle for another cluster|terms::a_bundle_for_another_cluster
A manifest with another bundle's blobs|hostile::a_manifest_with_the_blobs_of_another_bundle
A file changed between verify and stage|hostile::a_file_changed_between_verify_and_stage
A decompression bomb|hostile::a_decompression_bomb
An escaping path|hostile::an_escaping_path"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
program=$(realpath "${SEALIFT_BIN:-target/release}/sealift-node")
export SEALIFT_TEST_PROGRAM=$work/measured
cat >"$SEALIFT_TEST_PROGRAM" <<SCRIPT
#!$BASH
exec /usr/bin/time -q -f '%x %e %U %S %M' -a -o ${work@Q}/samples ${program@Q} "\$@"
SCRIPT
chmod +x "$SEALIFT_TEST_PROGRAM"
cargo test -q --locked -p sealift-node --test cli --no-run

# row LABEL TEST CODES: the worst of the test's commands that end with one of those codes.
row() {
  : >"$work/samples"
  cargo test -q --locked -p sealift-node --test cli -- --include-ignored --test-threads 1 "$2" >"$work/log" 2>&1 </dev/null ||
    { cat "$work/log" >&2; exit 1; }
  read -r count seconds cpu mb < <(awk -v codes="$3" '
    function max(a, b) { return a > b ? a : b }
    index(codes, $1) { count++; wall = max(wall, $2); cpu = max(cpu, $3 + $4); kib = max(kib, $5) }
    END { print count + 0, wall + 0, cpu + 0, kib * 1024 / 1e6 }' "$work/samples")
  ((count > 0)) || { echo "The test $2 ran no such command." >&2; exit 1; }
  printf '| %-39s | %8d | %6.2f | %5.2f | %3.0f |\n' "$1" "$count" "$seconds" "$cpu" "$mb"
}

echo "$(nproc) cores, load $(cut -d' ' -f1 /proc/loadavg)"
echo '| Case                                    | Commands | Wall s | CPU s |  MB |'
echo '|---|--:|--:|--:|--:|'
missed=
while IFS='|' read -r label test; do
  row "$label" "$test" '3 4'
  awk "BEGIN { exit !($seconds < $most_seconds && $mb < $most_mb) }" || missed=1
done <<<"${cases:1}"
row 'Too many members' limits::too_many_members 3
row 'inspect: 2,000 images, 100 GB' limits::a_bundle_of_2000_images 0
row 'inspect: a manifest near the limit' limits::a_manifest_near_the_limit 0
[[ -z $missed ]] || { echo "Over the target of $most_seconds s and $most_mb MB." >&2; exit 1; }
