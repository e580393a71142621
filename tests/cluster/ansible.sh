#!/usr/bin/env bash
# Real ansible-playbook takes a cluster through one hop with the role, over ssh, and loses its connections meanwhile.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3

write_inventory() {
  printf '%s\n' "${LAB_FLAGS[@]}" |
    jq -nR --arg cluster "$LAB_STATE/cluster" --arg work "$WORK" --arg cp1 "$(lab address cp1)" --arg w1 "$(lab address w1)" '
      {all: {hosts: {cp1: {ansible_host: $cp1}, w1: {ansible_host: $w1}}, vars: {
        ansible_user: "root", ansible_python_interpreter: "/usr/bin/python3",
        ansible_ssh_private_key_file: "\($cluster)/id_ed25519",
        ansible_ssh_common_args: "-F /dev/null -o UserKnownHostsFile=\($cluster)/known_hosts",
        sealift_bundle: "\($work)/bundle.sealift", sealift_keys: ["\($work)/release.pub"],
        sealift_upgrade_args: [inputs]}}}' >"$WORK/inventory.json"
}

# play NAME FLAG...: its output is WORK/NAME.log. It has one fork for two nodes.
play() {
  ANSIBLE_CONFIG=$REPO/ansible/ansible.cfg ANSIBLE_HOME=$WORK/home ANSIBLE_SSH_CONTROL_PATH_DIR=$WORK LC_ALL=C.UTF-8 \
    lab hub timeout 1800 "$PLAYBOOK" -i "$WORK/inventory.json" "$REPO/ansible/upgrade.yml" --forks 1 "${@:2}" \
    </dev/null >"$WORK/$1.log" 2>&1 || { tail -40 "$WORK/$1.log"; return 1; }
}

# changed NAME TASK HOSTS: the hosts that tasks with this text reported as changed.
changed() {
  grep -q "^TASK.*$2" "$WORK/$1.log"
  equal "changed: $3" "changed: $(awk -v text="$2" '/^TASK/ { here = index($0, text) }
    here && /^changed:/ { print $2 }' "$WORK/$1.log" | tr -d '[]' | sort -u | xargs)"
}

no_change() { equal 2 "$(grep -cE ' changed=0 +unreachable=0 +failed=0 ' "$WORK/$1.log")"; }
is_untouched() { on "$1" test ! -e /var/lib/sealift -a ! -e /usr/local/bin/sealift-node; }
waiter() { on cp1 pgrep --newest --full 'detached awai[t]'; }
waiter_is_not() { [[ $(waiter) =~ ^[0-9]+$ && $(waiter) != "$1" ]]; }
invocation() { on cp1 systemctl show --value -p InvocationID sealift-ansible; }
installer_is_at_work() { on cp1 grep -q 'kubeadm upgrade' /var/log/sealift/sealift.log; }

begin $FROM $TO
PLAYBOOK=$("$REPO/tools/program" ansible-playbook)
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up --python $FROM cp1 w1
write_inventory
start_sampler

step "Check mode, on nodes that have never seen sealift"
must "it succeeds" play new --check
check "and expects changes" changed new "Expect a change" "cp1 w1"
for node in cp1 w1; do check "$node is untouched" is_untouched $node; done

step "Staging"
running_processes >"$WORK/processes.before"
must "it succeeds" play stage -e sealift_state=staged
check "and changes both nodes" changed stage "Wait for the installer" "cp1 w1"
must "check mode succeeds" play check --check
check "and expects the upgrade" changed check "Plan the upgrade" "cp1 w1"
check "but no more staging" changed check "Ask what staging" ""
running_processes >"$WORK/processes.after"
check "nothing restarted" diff "$WORK/processes.before" "$WORK/processes.after"

step "Upgrading; the log is $WORK/upgrade.log"
play upgrade &
upgrade=$!
must "the upgrade begins" eventually 600 installer_is_at_work
must "the play waits for cp1" eventually 60 waiter
first_waiter=$(waiter) first_invocation=$(invocation)
on cp1 systemctl kill --kill-whom=all --signal=KILL ssh
check "with its connection killed, it waits anew" eventually 120 waiter_is_not "$first_waiter"
check "for the same installer" equal "$first_invocation" "$(invocation)"
status=0
wait $upgrade || status=$?
must "the play succeeds" equal 0 $status
check "and reports both nodes as changed" changed upgrade "Wait for the installer" "cp1 w1"
check "both are Ready and schedulable at v$TO" nodes_ready $TO

step "Running again"
running_processes >"$WORK/processes.before"
must "it succeeds" play again
check "and reports no change" no_change again
must "check mode succeeds" play last --check
check "and expects none" no_change last
running_processes >"$WORK/processes.after"
check "nothing restarted" diff "$WORK/processes.before" "$WORK/processes.after"

stop_sampler
check "no kubelet was ever newer than an API server" no_skew
