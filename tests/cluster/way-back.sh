#!/usr/bin/env bash
# A run over two minors is cut off, meets a new budget, is finished, and is then rolled back to its start.
# shellcheck disable=SC2016  # The node's shell expands what is in single quotes.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"

FROM=1.32.3 HOP=1.33.4 TO=1.34.3
NODES=(cp1 w1)
PLUGINS=(/opt/cni/bin/loopback /opt/cni/bin/portmap)

files_of() { on "$1" sh -c 'sha256sum /usr/bin/kube* /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env; find /etc/kubernetes/manifests -name "*.yaml" | sort | xargs -r sha256sum'; }
plugins_of() { on "$1" sha256sum "${PLUGINS[@]}"; }
value_of() { kubectl get configmap "$1" --ignore-not-found -o 'jsonpath={.data.value}'; }
server_is() { equal "v$1" "$(kubectl get --raw /version | jq -r .gitVersion)"; }
status_says() { on cp1 sealift-node status >"$WORK/status"; contains "$1" "$WORK/status"; }

# The manifests change within milliseconds of each other, too fast to cut between them. So status alone, in a mount
# namespace of its own, sees the controller manager's as it was before.
status_tells_components_apart() {
  on cp1 unshare --mount sh -ec 'sed "s/:v$1/:v$2/" "$0" >/run/lab-manifest; mount --bind /run/lab-manifest "$0"; exec sealift-node status' \
    /etc/kubernetes/manifests/kube-controller-manager.yaml $TO $HOP >"$WORK/status"
  contains "kube-apiserver v$TO, kube-controller-manager v$HOP" "$WORK/status"
}

# while_cp1_runs COMMAND...: waits until it succeeds, or the installer on cp1 has ended.
while_cp1_runs() {
  until "$@"; do
    kill -0 "${INSTALLERS[cp1]}" || { tail -30 "$WORK/cp1.log"; return 1; }
    sleep 1
  done
}

# Both become the user's own builds. On cp1, dpkg also forgets that one of them was the package's.
bring_own_plugins() {
  on "$1" sh -ec 'for plugin; do echo mine >>"$plugin"; done' sh "${PLUGINS[@]}"
  [[ $1 != cp1 ]] || on cp1 sed -i '/loopback$/d' /var/lib/dpkg/info/kubernetes-cni.{list,md5sums}
}

plugins_are_kept() {
  diff "$WORK/$1.plugins" <(plugins_of "$1")
  on "$1" sh -ec 'for plugin; do cmp "$plugin" "/var/lib/sealift/replaced$plugin"; done' sh "${PLUGINS[@]}"
}

# As the kubelet does when the disk fills.
remove_unpinned_images() {
  on "$1" sh -ec 'ctr -n k8s.io images list | grep -v pinned=pinned | cut -d" " -f1 | grep -E "/(kube-[a-z-]+|etcd|coredns):" |
    xargs -r ctr -n k8s.io images delete'
}

begin $FROM $HOP $TO
lab packages $FROM $HOP $TO
must "the spec locks" write_spec $FROM $TO "$(packages_section)"
must "the bundle builds" build_bundle bundle
cluster_up --deb cp1 --rpm w1 $FROM "${NODES[@]}"
must "a Deployment runs" deploy workload 2
kubectl create configmap edited --from-literal=value=before
carry bundle
for node in "${NODES[@]}"; do
  must "first contact on $node" first_contact "$node"
  must "$node gets network plugins of the user's" bring_own_plugins "$node"
  files_of "$node" >"$WORK/$node.files"
  plugins_of "$node" >"$WORK/$node.plugins"
done
start_sampler

step "A power cut in the second hop, with the control plane half upgraded"
for node in w1 cp1; do start_upgrade $node; done
must "the second hop begins" while_cp1_runs logged cp1 "] cp1: kubeadm upgrade apply v$TO"
check "the first snapshot was restored on trial" logged cp1 "restored on trial"
kubectl create poddisruptionbudget workload --selector app=workload --min-available 2
kubectl patch configmap edited -p '{"data":{"value":"between"}}'
must "the API server's manifest is new" while_cp1_runs on cp1 grep -q ":v$TO" /etc/kubernetes/manifests/kube-apiserver.yaml
power_cut cp1
check "status names the step that was cut off" status_says "Unfinished     kubeadm upgrade apply v$TO"
check "status tells the components apart" status_tells_components_apart

step "The rerun meets a budget that allows no drain"
start_upgrade cp1
for node in "${NODES[@]}"; do
  await_installer "$node"
  must "the installer on $node exits 1" exited "$node" 1
done
check "it names the budget" contains "[disruption-budgets]" "$WORK/cp1.log"
check "and says where the cluster stands" contains "the control plane is at v$TO; 1 kubelet at v$HOP; 1 kubelet at v$TO" "$WORK/cp1.log"
check "cp1, which was drained already, is finished" node_is cp1 $TO
check "w1 is as it was" node_is w1 $HOP
check "no node is cordoned" equal 0 "$(kubectl get nodes -o json | jq '[.items[] | select(.spec.unschedulable)] | length')"
check "status shows one version" status_says "Control plane  v$TO"

step "Without the budget, a rerun finishes"
kubectl delete poddisruptionbudget workload
for node in w1 cp1; do start_upgrade $node; done
finish_installers
check "both nodes are Ready and schedulable at v$TO" nodes_ready $TO
for node in "${NODES[@]}"; do check "$node has the user's plugins, and copies of them" plugins_are_kept "$node"; done
check "status names the way back to the start" status_says "v$FROM, undo the hop after it: \`rollback --hop v$HOP\`"
kubectl create configmap later --from-literal=value=after

step "Rolling back both hops, with no bundle and no image that is not pinned"
rm "$LAB_MEDIA/prod.sealift"
for node in "${NODES[@]}"; do remove_unpinned_images "$node"; done
roll_back cp1 4 --cluster --hop $FROM
check "a hop that never was is refused, with those that were" contains "--hop v$HOP" "$WORK/cp1.log"
roll_back cp1 0 --cluster --hop $HOP
check "the API server is at v$FROM" server_is $FROM
check "both nodes are Ready and schedulable at v$FROM" nodes_ready $FROM
check "every kube-system pod is Ready on its first image" eventually 180 system_pods_ready "$(disk_of cp1)/usr/bin/kubeadm" $FROM
check "objects are as before the run" equal "before ." "$(value_of edited) .$(value_of later)"
check "the Deployment runs" eventually 180 deployment_ready workload 2
check "and its logs can be read" eventually 60 kubectl logs deployment/workload
check "cp1 has its held debs of v$FROM" debs_are cp1 $FROM "${PLUGINS[*]}"
check "w1 has its rpms of v$FROM" equal "$FROM $FROM $FROM" "$(on w1 rpm -q --qf '%{VERSION}\n' kubeadm kubectl kubelet | xargs)"
for node in "${NODES[@]}"; do
  check "the binaries, configuration and manifests of $node are as they were" diff "$WORK/$node.files" <(files_of "$node")
done
roll_back cp1 0 --cluster --hop $HOP
check "a second rollback has nothing to do" contains "nothing to do" "$WORK/cp1.log"
stop_sampler
check "no kubelet was ever newer than an API server" no_skew
