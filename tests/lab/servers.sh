# Long-running processes: the two servers that play upstream, and the load balancer.
# shellcheck shell=bash

# A pid is reused, but not together with its start time. A zombie has none.
start_time() { awk '{ sub(/.*\) /, ""); if ($1 != "Z") print $20 }' "/proc/$1/stat" 2>/dev/null; }

daemon_runs() {
  local pid started
  [[ -f $LAB/run/$1.pid ]] && read -r pid started <"$LAB/run/$1.pid" &&
    [[ -n $started && $(start_time "$pid") == "$started" ]]
}

daemon_gone() { ! daemon_runs "$1"; }

# daemon_start NAME COMMAND...
daemon_start() {
  local name=$1; shift
  daemon_runs "$name" && return
  setsid "$@" </dev/null >"$LAB/log/$name.log" 2>&1 9>&- &
  echo "$! $(start_time $!)" >"$LAB/run/$name.pid"
  disown
}

daemon_stop() {
  if daemon_runs "$1"; then
    kill "$(cut -d' ' -f1 "$LAB/run/$1.pid")"
    retry 10 daemon_gone "$1" || die "$1 did not stop"
  fi
  rm -f "$LAB/run/$1.pid"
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

lab_stop() {
  lab_down
  daemon_stop registry
  daemon_stop files
}
