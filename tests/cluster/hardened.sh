#!/usr/bin/env bash
# A hardened virtual machine is upgraded by `--cluster`, which a user who is not root runs through sudo.
# shellcheck source-path=SCRIPTDIR disable=SC2016  # The nodes' shells expand what is in single quotes.
source "$(dirname "$0")/lib.sh"

FROM=1.32.3 TO=1.33.4
INSTALLER=/usr/local/bin/sealift-node
NOTE=/opt/cni/README # the bundle brings it; the policy has another label for it than for /opt
ROOT_RULE=/etc/fapolicyd/rules.d/20-dracut.rules

# as_admin NODE SCRIPT
as_admin() { on "$1" su --login admin --command "$2"; }

# sudo_on_cp1 CODE ARGUMENT...: leaves what sealift-node printed in WORK/cp1.log.
sudo_on_cp1() {
  local status=0
  [[ ! -f $WORK/cp1.log ]] || mv --backup=numbered "$WORK/cp1.log" "$WORK/cp1.earlier.log"
  as_admin cp1 "sudo sealift-node ${*:2}" >"$WORK/cp1.log" 2>&1 || status=$?
  echo $status >"$WORK/cp1.status"
  exited cp1 "$1"
}

is_a_real_machine() {
  [[ $(on w1 cat /proc/sys/kernel/random/boot_id) != "$(cat /proc/sys/kernel/random/boot_id)" ]]
  equal cgroup2fs "$(on w1 stat -fc %T /sys/fs/cgroup)"
  on w1 systemctl is-active kubepods.slice
  [[ $(kubectl get node w1 -o 'jsonpath={.status.nodeInfo.containerRuntimeVersion}') == containerd://2.* ]]
}

# will_not_run DIR REASON: what admin is told of a copy of true(1) there.
will_not_run() {
  on w1 install -m 755 /usr/bin/true "$1/lab-true"
  on w1 setpriv --reuid admin sh -c '"$0" 2>&1 || true' "$1/lab-true" >"$WORK/refusal"
  on w1 rm "$1/lab-true"
  contains "$2" "$WORK/refusal"
}

is_hardened() {
  equal "Enforcing 0077 /sbin:/bin:/usr/sbin:/usr/bin" "$(on w1 sh -c 'echo $(getenforce; umask) $PATH')"
  equal 0077 "$(as_admin cp1 umask)"
  will_not_run /var/tmp "Permission denied"
  will_not_run /tmp "Permission denied"
  will_not_run /opt "Operation not permitted"
  on cp1 ssh -o BatchMode=yes "$(lab address w1)" true 2>"$WORK/refusal" || true
  contains "Permission denied" "$WORK/refusal"
}

# What a site's benchmark asks for.
tighten() {
  on w1 sh -ec 'chmod 600 /var/lib/kubelet/config.yaml; chmod 700 /usr/bin/kubeadm; chgrp admin /usr/bin/kubectl; chmod 750 /usr/bin/kubectl
    restorecon -R /etc/kubernetes /var/lib/kubelet/*.*'
}

# The SELinux user says only who made a file.
attributes() {
  on w1 sh -c 'stat -c "%n %a %U:%G %C" /usr/bin/kube* /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env \
    /etc/kubernetes/kubelet.conf /etc/kubernetes/pki/* /etc/fapolicyd/trust.d/*' | sed -E 's/ [a-z]+_u:/ /'
}

kubelet_domain() { on w1 sh -c 'ps -o label= -p "$(systemctl show -P MainPID kubelet)"' | cut -d: -f3; }

# Two kinds of file rightly differ from the policy's list. The store's blobs are hard links to containerd's, and share their
# label. The policy itself gives the log of a transient unit the type initrc_var_log_t.
labels_are_the_policys() {
  on w1 sh -c 'restorecon -nvR -e /var/lib/sealift/store/blobs /usr/bin/kube* /var/lib/kubelet/*.* /etc/kubernetes \
    /etc/fapolicyd/trust.d /opt/cni /var/lib/sealift /var/log/sealift' >"$WORK/labels"
  equal "wrong:" "wrong:$(sed '/:initrc_var_log_t:s0 to .*:var_log_t:/d' "$WORK/labels")"
}

binaries_are_trusted() {
  equal "$(on w1 sha256sum /usr/bin/kube{adm,ctl,let} | cut -d' ' -f1 | sort)" \
    "$(on w1 fapolicyd-cli --dump-db | awk '$2 ~ /^\/usr\/bin\/kube/ { print $4 }' | sort)"
  equal "Client Version: v$TO" "$(on w1 setpriv --reuid admin --regid admin --init-groups env HOME=/home/admin kubectl version --client | head -1)"
}

works_at() {
  eventually 600 nodes_ready "$1"
  kubectl delete pod probe --ignore-not-found --now
  kubectl run probe --image "$BUSYBOX" --restart Never --overrides '{"spec": {"nodeName": "w1"}}' --command -- busybox true
  kubectl wait --for 'jsonpath={.status.phase}=Succeeded' pod/probe --timeout 600s
}

# Red Hat's rules let root run anything. Some sites take that rule out.
stop_exempting_root() { on w1 sh -ec "rm $ROOT_RULE; systemctl restart fapolicyd"; }

trust_installer() {
  lab on w1 install /dev/stdin $INSTALLER <"$SEALIFT-node"
  on w1 sh -ec "fapolicyd-cli --file add $INSTALLER; fapolicyd-cli --update"
  eventually 300 on w1 $INSTALLER --version
}

begin $FROM $TO
echo "by sealift" >"$WORK/note"
must "the spec locks" write_spec $FROM $TO "files: [{path: note, destination: $NOTE, mode: 0644}]"
must "the bundle builds" build_bundle bundle
cluster_up --vm w1 $FROM cp1 w1
check "w1 has its own kernel, cgroup v2, the systemd driver and containerd 2" is_a_real_machine
must "it is hardened" is_hardened
# kubeadm gives its health check's pod 15 s, which is too little under emulation.
kubectl taint node w1 emulated:PreferNoSchedule --overwrite
tighten
attributes >"$WORK/attributes.before"
carry bundle
chmod a+r "$LAB_MEDIA/prod.sealift" # as a copy that admin has made
must "admin makes first contact on cp1" first_contact cp1 admin

step "The upgrade"
must "sudo sealift-node upgrade --cluster succeeds" \
  sudo_on_cp1 0 upgrade $BUNDLE --cluster --trust /media/release.pub --yes --health-timeout 15m # for emulation
check "both nodes are at v$TO, and w1 runs a pod" works_at $TO
attributes >"$WORK/attributes.after"
check "every file has its owner, mode and label as before" diff "$WORK"/attributes.{before,after}
check "all labels are those that the policy names" labels_are_the_policys
check "the new kubelet runs in the kubelet's domain" equal kubelet_t "$(kubelet_domain)"
check "fapolicyd trusts the new binaries" binaries_are_trusted
check "sealift's own files are root's alone" equal "700 600" "$(on w1 stat -c %a /var/lib/sealift /var/log/sealift/sealift.log | xargs)"
for node in cp1 w1; do
  check "admin can read the bundle's file on $node" equal "by sealift" "$(as_admin $node "cat $NOTE")"
done

step "A reboot"
lab reboot w1
check "w1 comes back, and runs a pod" works_at $TO
check "it is still hardened" is_hardened

step "fapolicyd without an exemption for root"
must "the rule is taken out" stop_exempting_root
check "the installer's copy may not run" sudo_on_cp1 4 inventory --cluster
check "the refusal says how to trust it" contains "fapolicyd-cli --file add $INSTALLER" "$WORK/cp1.log"
must "that is done" trust_installer
check "the same command then works" sudo_on_cp1 0 inventory --cluster
