# Running what a page says.
# shellcheck shell=bash disable=SC2016  # Other shells and jq expand what is in single quotes.

# at PLACE REFERENCE: PLACE is a node, or `desk` for a directory on this machine. A question gets the answer y.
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

# there NODE SCRIPT: the scenario's own commands, in the directory of the page's.
there() { on "$1" sh -ec "cd $SITE; $2"; }
site() { echo "$(disk_of "$1")$SITE"; }

# lab_flags NODE PROGRAM FLAG...: until no_lab_flags, that program's `plan` and `upgrade` get what the lab's kernel needs.
lab_flags() {
  printf '#!/bin/sh\ncase $1 in plan | upgrade) set -- "$@" %s ;; esac\nexec %s "$@"\n' "${*:3}" "$2" |
    install /dev/stdin "$(disk_of "$1")/usr/local/sbin/${2##*/}"
}
no_lab_flags() { rm -f "$(disk_of "$1")"/usr/local/sbin/{sealift-node,kubeadm}; }
