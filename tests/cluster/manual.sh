#!/usr/bin/env bash
# The commands of the README and the task pages are taken out of them by `pages`, and run as they stand.
# usage: manual.sh [PART...]   `listed` needs no lab, and `host` no cluster. `agent` and `rollback` come after `hop`.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
PARTS=(listed host install media keys images hop editions configuration agent rollback certificates)
SITE=/root/site    # where commands run on a node
HUB=198.51.100.1
LIMIT=420          # seconds for one command
ENTER=()           # goes before each command on the desk

source "$(dirname "$0")/manual/running.sh"
source "$(dirname "$0")/manual/files.sh"
source "$(dirname "$0")/manual/listed.sh"
source "$(dirname "$0")/manual/desk.sh"
source "$(dirname "$0")/manual/node.sh"
source "$(dirname "$0")/manual/upgrades.sh"
source "$(dirname "$0")/manual/configuration.sh"
source "$(dirname "$0")/manual/agent.sh"
source "$(dirname "$0")/manual/rollback.sh"
source "$(dirname "$0")/manual/certificates.sh"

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
