# The lab's cluster, from the start of a scenario to its clean-up.
# shellcheck shell=bash

lab() { "$REPO/tests/lab/lab" "$@"; }
on() { lab on "$@" </dev/null; }
disk_of() { echo "$LAB_STATE/cluster/$1/rootfs"; }
kubectl() { on cp1 kubectl "$@"; }

clean_up() {
  local status=$? node pid
  set +e
  trap '' INT TERM HUP PIPE
  # An end that no check accounts for is a failure too.
  ((status == 0)) || FAILED=$((FAILED + 1))
  for node in "${!INSTALLERS[@]}"; do stop_installer "$node" 2>/dev/null; done
  for pid in $(jobs -p); do kill "$pid" 2>/dev/null; done
  if ((FAILED)) && [[ -n $WORK ]]; then save_journals; fi
  if [[ -n $REUSED ]] || [[ $FAILED != 0 && -n ${LAB_KEEP:-} ]]; then
    echo "The lab is left as it is. To remove it: ${LAB_NAME:+LAB_NAME=$LAB_NAME }tests/lab/lab stop"
  else
    lab stop || FAILED=$((FAILED + 1))
    [[ -z $WORK ]] || rm -rf "$WORK"/{cache-*,extracted,*.sealift} "$LAB_MEDIA"/{prod.sealift,release.pub}
  fi
  ((FAILED == 0)) || [[ -z $WORK ]] || echo "Logs are in $WORK"
  printf '\n%d passed, %d failed\n' "$PASSED" "$FAILED"
  exit $((FAILED > 0 || PASSED == 0))
}

save_journals() {
  local node
  for node in $(lab nodes); do on "$node" journalctl --no-pager >"$WORK/$node.journal" 2>&1; done
}

# begin VERSION...: gets the lab ready with every version that the scenario will ask for, and makes WORK.
begin() {
  local settings
  [[ -x $SEALIFT && -x $SEALIFT-node ]] || die "$SEALIFT or $SEALIFT-node is missing: run 'make build'"
  REUSED=$(lab nodes)
  [[ -z $REUSED || -n ${LAB_REUSE:-} ]] || die "the lab has a cluster already: run 'tests/lab/lab down', or set LAB_REUSE=1"
  trap clean_up EXIT
  trap 'exit 130' INT TERM HUP
  step "Preparing the lab"
  lab prepare "$@"
  settings=$(lab env)
  eval "$settings"
  WORK=$LAB_STATE/work/$(basename "$0" .sh)
  rm -rf "$WORK"
  mkdir -p "$WORK"
}

# cluster_up ARGUMENT...: those of `lab up`. A cluster that was there before is never removed.
cluster_up() {
  if [[ -n $REUSED ]]; then
    step "Reusing the running cluster"
  else
    step "Starting a cluster with no route out: $*"
    lab up "$@"
  fi
}

# deploy NAME REPLICAS: a workload that may run on any node, and so survives any one drain.
deploy() {
  jq -n --arg name "$1" --argjson replicas "$2" --arg image "$BUSYBOX" '
    {apiVersion: "apps/v1", kind: "Deployment", metadata: {$name}, spec: {
      $replicas, selector: {matchLabels: {app: $name}},
      template: {metadata: {labels: {app: $name}}, spec: {
        terminationGracePeriodSeconds: 1,
        tolerations: [{key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule"}],
        containers: [{name: "main", $image, command: ["busybox", "sleep", "86400"]}]}}}}
  ' | lab on cp1 kubectl apply -f -
  kubectl rollout status "deployment/$1" --timeout=120s
}
