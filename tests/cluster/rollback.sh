#!/usr/bin/env bash
# An API server and a kubelet that will not start are put back unaided, and a cluster goes back across a minor and forth again.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.33.4 TO=1.34.3
DROP_IN=/etc/systemd/system/kubelet.service.d/refuse-new.conf

kubelet_files() { on "$1" sh -c 'sha256sum /usr/bin/kube* /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env'; }
value_of() { kubectl get configmap "$1" --ignore-not-found -o 'jsonpath={.data.value}'; }
server_is() { equal "v$1" "$(kubectl get --raw /version | jq -r .gitVersion)"; }

upgrade_all() {
  for node in w1 cp1; do start_upgrade $node; done
  finish_installers
  check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
}

begin $FROM $TO
must "the spec locks" write_spec $FROM $TO
must "the bundle builds" build_bundle bundle
cluster_up $FROM cp1 w1
must "a Deployment runs" deploy workload 2
for name in edited deleted; do kubectl create configmap $name --from-literal=value=before; done
carry bundle
for node in cp1 w1; do
  must "first contact on $node" first_contact $node
  kubelet_files $node >"$WORK/$node.files"
done

step "An API server that will not start"
# Go refuses this value before the program sees a flag, so preflight cannot know.
on cp1 mkdir -p /root/patches
echo '{"spec": {"containers": [{"name": "kube-apiserver", "env": [{"name": "GOMEMLIMIT", "value": "much"}]}]}}' |
  lab on cp1 tee /root/patches/kube-apiserver.json >/dev/null
start_upgrade w1
start_upgrade cp1 --patches /root/patches
for node in w1 cp1; do
  await_installer $node
  must "the installer on $node exits 1" exited $node 1
done
check "it quotes the API server" contains "malformed GOMEMLIMIT" "$WORK/cp1.log"
check "and says that the node is back" contains "control plane is back at v$FROM, and healthy" "$WORK/cp1.log"
check "the API server is at v$FROM" server_is $FROM
check "and so is the kubelet" eventually 60 node_is cp1 $FROM

step "The same, with a power cut before it goes back"
start_upgrade w1
start_upgrade cp1 --patches /root/patches
must "the manifest is replaced" eventually 300 grep -q GOMEMLIMIT "$(disk_of cp1)/etc/kubernetes/manifests/kube-apiserver.yaml"
power_cut cp1
start_upgrade cp1 --patches /root/patches
await_installer cp1
must "the rerun exits 1" exited cp1 1
check "and has brought the old API server back" server_is $FROM
stop_installer w1
await_installer w1

step "A kubelet that will not start"
start_sampler
on w1 mkdir -p "${DROP_IN%/*}"
printf '[Service]\nExecStartPre=/bin/sh -c "/usr/bin/kubelet --version | grep -q v%s"\n' $FROM | lab on w1 tee $DROP_IN >/dev/null
on w1 systemctl daemon-reload
for node in w1 cp1; do start_upgrade $node; done
for node in w1 cp1; do
  await_installer $node
  must "the installer on $node exits 1" exited $node 1
done
check "the leader says what state w1 is in" contains "The kubelet v$FROM and its configuration are back" "$WORK/cp1.log"
check "w1 is Ready at v$FROM" node_is w1 $FROM
check "its binaries and configuration are as they were" diff "$WORK/w1.files" <(kubelet_files w1)

step "With the cause removed, a rerun finishes"
on w1 sh -c "rm $DROP_IN && systemctl daemon-reload"
upgrade_all
kubectl create configmap later --from-literal=value=after
kubectl patch configmap edited -p '{"data":{"value":"after"}}'
kubectl delete configmap deleted

step "Rolling back across the minor"
roll_back cp1 4
check "alone, it is refused for the worker's sake" contains "kubelets on w1 would be newer" "$WORK/cp1.log"
on cp1 sealift-node rollback --cluster --dry-run --output json >"$WORK/losses.json"
check "it names what will be lost" jq -e '.losses | (.created | index("configmaps/default/later"))
  and (.changed | index("configmaps/default/edited")) and (.deleted | index("configmaps/default/deleted"))' "$WORK/losses.json"
check "and the dry run changed nothing" server_is $TO
roll_back cp1 0 --cluster
check "the API server is at v$FROM" server_is $FROM
check "both nodes are Ready and schedulable at v$FROM" nodes_ready $FROM
check "every kube-system pod is Ready on its old image" eventually 120 system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $FROM
check "earlier objects are as they were, and later ones gone" equal "before before ." "$(value_of edited) $(value_of deleted) .$(value_of later)"
check "the Deployment still runs" eventually 120 deployment_ready workload 2
for node in cp1 w1; do
  check "the binaries and configuration of $node are as they were" diff "$WORK/$node.files" <(kubelet_files $node)
done
roll_back cp1 0 --cluster
check "a second rollback has nothing to do" contains "nothing to do" "$WORK/cp1.log"

step "Upgrading again"
upgrade_all
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
