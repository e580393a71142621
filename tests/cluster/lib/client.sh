# A client that writes through the load balancer, into the namespace `writes`. curl costs a fraction of what kubectl does.
# shellcheck shell=bash

LOAD_BALANCER=https://198.51.100.1:6443
BEGAN=0 ENDED=0 # the scenario sets them around its upgrade

borrow_credentials() {
  local field
  for field in certificate-authority client-certificate client-key; do
    on cp1 sed -n "s/^ *$field-data: //p" /etc/kubernetes/admin.conf | base64 -d >"$WORK/$field.pem"
  done
}

# api PATH [CURL ARGUMENT...]: through the load balancer.
api() {
  nsenter --net="$LAB_HUB" curl -fs --noproxy '*' --max-time 10 --cacert "$WORK/certificate-authority.pem" \
    --cert "$WORK/client-certificate.pem" --key "$WORK/client-key.pem" "${@:2}" "$LOAD_BALANCER$1"
}

# Prints "SECONDS NAME" for each write that was acknowledged.
write_forever() {
  local number
  for ((number = 0; ; number++)); do
    if api /api/v1/namespaces/writes/configmaps -o /dev/null -H 'Content-Type: application/json' \
      -d "{\"metadata\": {\"name\": \"write-$number\"}}"; then
      echo "$SECONDS write-$number"
    fi
    sleep 1
  done
}

# sampled_throughout FILE: from before the upgrade until after it, at least every third second on average.
sampled_throughout() {
  awk -v began="$BEGAN" -v ended="$ENDED" '
    NR == 1 { first = $1 }
    NR > 1 && $1 - last > gap { gap = $1 - last }
    { last = $1 }
    END {
      printf "%d samples from %d to %d s, at most %d s apart; the upgrade ran from %d to %d s\n", NR, first, last, gap, began, ended
      exit !(NR * 3 >= ended - began && first <= began && last >= ended && gap <= 120)
    }' "$1"
}

# The writes are numbered, so one that failed leaves a gap.
no_write_failed() {
  equal "failed:" "failed:$(awk '{ number = substr($2, 7) + 0; if (number != next_one) printf " %d before %d s", number - next_one, $1; next_one = number + 1 }' "$WORK/writes.log")"
}

no_write_lost() {
  local lost
  kubectl -n writes get configmaps -o name | sed 's|.*/||' | sort >"$WORK/writes.found"
  lost=$(cut -d' ' -f2 "$WORK/writes.log" | sort | comm -23 - "$WORK/writes.found")
  [[ -z $lost ]] || die "lost: $lost"
}

# Asks for one object twice a second. Prints "TIME 1" for each answer within a second, and "TIME 0" otherwise.
probe_forever() {
  local began
  while true; do
    began=$EPOCHREALTIME
    if api /api/v1/namespaces/default -o /dev/null --max-time 1; then echo "$began 1"; else echo "$began 0"; fi
    sleep 0.5
  done
}

# absence FILE: from those lines, the seconds between each first failure and the next answer, and how many such outages there were.
absence() {
  awk '$2 == 0 && !since { since = $1; outages++ }
    $2 == 1 && since { away += $1 - since; since = 0 }
    END { printf "%.1f %d\n", away + (since ? $1 - since : 0), outages }' "$1"
}
