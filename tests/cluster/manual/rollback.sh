# Rollback.
# shellcheck shell=bash

restoring() {
  there cp1 'cp /var/lib/sealift/backup/*/etcd.db .'
  at cp1 'runbook.md: etcdutl'
  there cp1 'etcdutl snapshot status restored/member/snap/db -w json' | jq -e '.revision > 1000000000'
}

rolling_back() {
  kubectl create configmap later
  at cp1 'runbook.md: rollback --cluster --dry-run'
  said cp1 default/later
  nodes_ready $TO
  at cp1 'runbook.md: sealift-node rollback --cluster'
  nodes_ready $FROM
  fails 1 kubectl get configmap later
}

part_rollback() {
  step "Rollback"
  check "runbook: etcdutl restores the snapshot, with its revision ahead" restoring
  check "runbook: the cluster is back at v$FROM, without what was made since" rolling_back
}
