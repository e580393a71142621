#!/usr/bin/env bash
# One bundle serves three windows: one stops at a minor, one before a time, and one fails in a drain and is rolled back.
# The record shows all of it. It leaves WORK/terminal.log, for `cat`, and WORK/record.html, for a browser.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.32.3 HOP=1.33.4 TO=1.34.3
UPGRADE=(upgrade "$BUNDLE" --cluster --yes "${LAB_FLAGS[@]}")

# upgrade CODE FLAG...
upgrade() {
  start_installer cp1 "${UPGRADE[@]}" "${@:2}"
  await_installer cp1
  must "upgrade ${*:2} exits $1" exited cp1 "$1"
}

in_a_terminal() {
  on cp1 env TERM=xterm SUDO_USER=ops script -qec "stty cols 120 rows 40; sealift-node $*" /dev/null >"$WORK/terminal.log"
}

lacks() { ! grep -E -- "$1" "$2"; }
status_says() { on "$1" sealift-node status | tee /dev/stderr | grep -qE -- "$2"; }
# recorded NODE RUN FILTER
recorded() { on "$1" sealift-node history "$2" --output json | tee /dev/stderr | jq -e "$3"; }
kubelets() { kubectl get nodes -o 'jsonpath={.items[*].status.nodeInfo.kubeletVersion}'; }

begin $FROM $HOP $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle prod
cluster_up $FROM cp1 w1
must "a Deployment runs" deploy workload 2
carry prod
for node in cp1 w1; do must "first contact on $node" first_contact $node; done

step "The first window: one minor, in a terminal"
must "it plans" plan 0 --to 1.33 "${LAB_FLAGS[@]}"
check "the plan has a length, one absence of the API, and the pods that move" jq -e \
  '.impact | .seconds > 60 and (.apiAway | length) == 1 and .evicted["Deployment default/workload"] == 2' "$WORK/plan.json"
must "it upgrades" in_a_terminal "${UPGRADE[@]}" --to 1.33
check "both nodes are at v$HOP" nodes_ready $HOP
check "the view shows a node in its step" grep -qE 'w1 +v[0-9.]+ +Ready,cordoned +(drain|swap)' "$WORK/terminal.log"
check "no other program's lines are shown" lacks 'SUCCESS|evicting|internet' "$WORK/terminal.log"
check "the log has them" grep -q SUCCESS "$(log_of cp1)"
check "the end says how long the API was away" grep -qE 'the API server was away for [0-9]+ s' "$WORK/terminal.log"
check "the record has who, what, and each node before and after" recorded cp1 last \
  ".outcome == \"succeeded\" and .startedBy.user == \"ops\" and (.startedBy.command | contains(\"--cluster\"))
   and (.bundle.signers | length) == 1 and [.before.w1.kubelet, .after.w1.kubelet] == [\"v$FROM\", \"v$HOP\"]
   and ([.steps[].node] | unique) == [\"cp1\", \"w1\"]"
check "the worker's has the same user" recorded w1 last '.startedBy.user == "ops" and .outcome == "succeeded"'
upgrade 0 --to 1.33
check "a second run has nothing to do" contains "nothing to upgrade" "$WORK/cp1.log"

step "The second window: time for the control plane, and none for the worker"
upgrade 5 --finish-by "$(on cp1 date +%T)"
check "with no time at all, no step begins" recorded cp1 last '.outcome == "stopped" and .steps == []'
END=$(($(date +%s) + 240))
# A hook makes the control plane's turn take longer than expected.
# shellcheck disable=SC2016  # The hook expands it.
for node in cp1 w1; do
  printf '#!/bin/sh\nwhile [ "$(date +%%s)" -lt %s ]; do sleep 1; done\n' $((END - 40)) | lab on $node install /dev/stdin /root/slow
done
start_installer cp1 "${UPGRADE[@]}" --finish-by "$(date -u -d @$END +%FT%TZ)" --pre-hook /root/slow
must "the control plane's turn begins" eventually 200 logged cp1 'cp1: check the new kubelet'
check "status knows that the step is running" eventually 20 status_says cp1 'Last step .*running since'
await_installer cp1
must "the run stops" exited cp1 5
check "it says where" contains "with its control plane at v$TO" "$WORK/cp1.log"
check "the worker has not begun" equal "v$TO v$HOP" "$(kubelets)"
check "and no node is cordoned" lacks SchedulingDisabled <(kubectl get nodes)

step "The third window: a budget's finding is accepted, and the drain times out"
kubectl create poddisruptionbudget strict --selector app=workload --min-available 2
must "the plan refuses" eventually 30 plan 4 "${LAB_FLAGS[@]}"
ID=$(jq -r '.findings[] | select(.check == "disruption-budgets") | .id' "$WORK/plan.json")
# Not 4, since the upgrade has begun.
upgrade 1 --skip-check disruption-budgets/000000
check "another ID accepts nothing" contains "id: $ID" "$WORK/cp1.log"
check "no refusal advises a skip" lacks 'accept|skip-check' "$WORK/cp1.log"
upgrade 1 --skip-check "$ID" --drain-timeout 20s
check "the log has the accepted finding" logged cp1 'accepted with --skip-check: .disruption-budgets.'
check "and does not call preflight passed" lacks 'has passed' "$WORK/cp1.log"
check "the error names both pods, and the budget once" logged cp1 '^error: .*the pods default/workload-[^;]* are held by the PodDisruptionBudget strict[^;]*$'
check "kubectl's retries are left out" lacks 'will retry' "$WORK/cp1.log"
for node in cp1 w1; do check "status on $node gives the cause" status_says $node 'Cause .*PodDisruptionBudget strict'; done
FAILURE=$(on cp1 sealift-node history last --output json | jq -r .id)

step "The rollback, and the record of it all"
roll_back cp1 0 --cluster
check "both nodes are at v$HOP" eventually 120 nodes_ready $HOP
for node in cp1 w1; do check "status on $node says that its last step is undone" status_says $node 'Last step .*ROLLED BACK'; done
check "the record has outlived the restore of etcd" equal "succeeded succeeded stopped stopped failed failed succeeded" \
  "$(on cp1 sealift-node history --output json | jq -r '[.runs[].outcome] | join(" ")')"
check "the failure's has the finding and the step" recorded cp1 "$FAILURE" \
  '[.accepted[].check] == ["disruption-budgets"] and (.steps[-1] | .name == "drain" and .error != null)'
check "the rollback's has the versions" recorded cp1 last "[.before.cp1.controlPlane, .after.cp1.controlPlane] == [\"v$TO\", \"v$HOP\"]"
check "and both nodes' steps" recorded cp1 last '[.steps[] | select(.name == "rollbackKubelet").node] == ["cp1", "w1"]'
check "w1 has one record of it, with all its phases" recorded w1 last \
  '.operation == "rollback" and .outcome == "succeeded" and (.steps | length) == 6 and .after.w1.kubelet != null'
check "the manual's commands work" on cp1 sh -ec "cd; $(pages show 'history.md: sealift-node history ... --output html')"
on cp1 sealift-node history "$FAILURE" --output html >"$WORK/record.html"
on cp1 sealift-node history
on cp1 sealift-node history "$FAILURE"
