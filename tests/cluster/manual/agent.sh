# The agent.
# shellcheck shell=bash disable=SC2016  # Other shells and jq expand what is in single quotes.

agent_installs() {
  at cp1 'agent.md: agent install --cluster'
  kubectl -n kube-system rollout status daemonset/sealift-agent --timeout=120s
  at cp1 'agent.md: agent manifests'
  lab on cp1 kubectl diff --server-side --field-manager=sealift -f - <"$WORK/cp1.log"
  at cp1 'agent.md: get pods'
  equal 2 "$(grep -c Running "$WORK/cp1.log")"
  at cp1 'agent.md: journalctl'
  said cp1 "Started sealift-agent"
  on w1 sealift-node agent uninstall
  at w1 'agent.md: sealift-node agent install --trust release.pub'
  on w1 systemctl is-active sealift-agent
}

# The page's own resource. Its window is taken out for the real run, since today may be no Saturday.
agent_upgrades() {
  new_desk
  edition
  cp prod.sealift "$(disk_of w1)/var/lib/sealift/bundles/"
  sed -n '/^ *```yaml/,/^ *```$/ { /```$/ q; /```/! p }' "$REPO/docs/agent.md" | lab on cp1 kubectl apply -f -
  at cp1 'agent.md: --timeout=10m ... jsonpath'
  said cp1 "v$TO"
  fails 1 cmp edition "$(disk_of w1)/etc/edition"
  kubectl patch upgrade/december --type=merge --patch '{"spec": {"dryRun": false, "window": null}}'
  LOG=watch at cp1 'agent.md: --watch' &
  trap 'interrupt cp1 watch' EXIT
  at cp1 'agent.md: --timeout=4h'
  has_edition
  eventually 20 grep -E 'Succeeded.* Done' "$WORK/watch.log"
}

agent_uninstalls() {
  at cp1 'agent.md: agent uninstall'
  equal "[]" "$(kubectl get crd -o json | jq -c .items)"
  fails 1 on w1 systemctl cat sealift-agent
}

part_agent() {
  step "The agent"
  check "agent: it is installed on the cluster, and on one node" agent_installs
  check "agent: a dry run, and an upgrade that is watched" agent_upgrades
  check "agent: it is removed" agent_uninstalls
}
