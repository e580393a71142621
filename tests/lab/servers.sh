# Long-running processes: the two servers that play upstream, the load balancer, and QEMU.
# shellcheck shell=bash

# A pid is reused, but not together with its start time. A zombie has none.
start_time() { awk '{ sub(/.*\) /, ""); if ($1 != "Z") print $20 }' "/proc/$1/stat" 2>/dev/null; }

# daemon_home NAME: the directory with its pid file and its log.
daemon_home() { case $1 in registry | files) echo "$LAB" ;; *) echo "$STATE" ;; esac; }
pid_file() { echo "$(daemon_home "$1")/run/$1.pid"; }

daemon_runs() {
  local pid started
  [[ -f $(pid_file "$1") ]] && read -r pid started <"$(pid_file "$1")" &&
    [[ -n $started && $(start_time "$pid") == "$started" ]]
}

daemon_gone() { ! daemon_runs "$1"; }

# daemon_start NAME COMMAND...
daemon_start() {
  local name=$1; shift
  daemon_runs "$name" && return
  setsid "$@" </dev/null >"$(daemon_home "$name")/log/$name.log" 2>&1 8>&- 9>&- &
  echo "$! $(start_time $!)" >"$(pid_file "$name")"
  disown
}

# daemon_stop NAME [SIGNAL]
daemon_stop() {
  if daemon_runs "$1"; then
    kill -s "${2:-TERM}" "$(cut -d' ' -f1 "$(pid_file "$1")")"
    retry 10 daemon_gone "$1" || die "$1 did not stop"
  fi
  rm -f "$(pid_file "$1")"
}

answers() { curl -fsL --max-time 10 -o /dev/null "$1"; }

# server NAME URL COMMAND...
server() {
  local name=$1 url=$2; shift 2
  daemon_runs "$name" && return
  ! answers "$url" || die "something else answers at $url: set LAB_FILES_PORT and LAB_REGISTRY_PORT to free ports"
  daemon_start "$name" "$@"
  retry 20 answers "$url" || die "the $name server did not start: see $LAB/log/$name.log"
}

serve_registry() {
  need docker-registry
  cat >"$LAB/run/registry.yml" <<E
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: "$LAB/conda/registry"}}
http: {addr: "$LOCAL_REGISTRY"}
E
  server registry "http://$LOCAL_REGISTRY/v2/" docker-registry serve "$LAB/run/registry.yml"
}

serve_files() {
  need python3
  mkdir -p "$FILES/release"
  server files "$LOCAL_BINARIES/" python3 "$HERE/files.py" "$FILES_PORT" "$FILES"
}

# From `prepare` to `stop`, a mark says that this LAB_NAME needs the servers. A scenario needs them before it has a cluster.
SERVERS_MARK=$LAB/run/users/$PREFIX

use_servers() { install -D /dev/null "$SERVERS_MARK"; }

lab_stop() {
  local users
  lab_down
  lock
  rm -f "$SERVERS_MARK"
  users=("${SERVERS_MARK%/*}"/*)
  if ((${#users[@]})); then
    say "the servers go on running for ${users[*]##*/}"
    return
  fi
  daemon_stop registry
  daemon_stop files
}
