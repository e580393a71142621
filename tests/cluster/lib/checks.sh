# Steps, checks and their count.
# shellcheck shell=bash

PASSED=0 FAILED=0

step() { printf '\n[%4d s] %s\n' $SECONDS "$*"; }
die() { echo "error: $*" >&2; exit 1; }

# check DESCRIPTION COMMAND...: the command's output is shown only if it fails.
# It runs in a subshell with `set -e` in force, so any line of a function can fail it.
check() {
  local description=$1 status; shift
  set +e
  (set -e; "$@") >"$WORK/check.out" 2>&1
  status=$?
  set -e
  if ((status == 0)); then
    PASSED=$((PASSED + 1))
    echo "  ok    $description"
  else
    FAILED=$((FAILED + 1))
    echo "  FAIL  $description"
    tail -40 "$WORK/check.out" | sed 's/^/        /'
  fi
}

# must DESCRIPTION COMMAND...: a check without which there is no point in going on.
must() {
  local before=$FAILED
  check "$@"
  ((FAILED == before)) || exit 0 # clean_up sets the status
}

# equal EXPECTED FOUND. Two empty values are not equal: that is what two failed commands give.
equal() {
  [[ -n $1 && $1 == "$2" ]] && return
  printf 'expected: %s\nfound:    %s\n' "$1" "$2"
  return 1
}

# contains TEXT FILE: in any case.
contains() { grep -qiF -- "$1" "$2" || { echo "no '$1' in $2:"; cat "$2"; return 1; }; }

# eventually SECONDS COMMAND...
eventually() {
  local deadline=$((SECONDS + $1)) output; shift
  while true; do
    # Not under `if` or `until`, which would switch off `set -e` inside the command.
    set +e
    output=$(set -e; "$@" 2>&1)
    case $? in 0) set -e; return 0 ;; *) set -e ;; esac
    ((SECONDS < deadline)) || { echo "$output"; return 1; }
    sleep 2
  done
}
