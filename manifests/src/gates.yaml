# What each Kubernetes minor demands of a cluster. An entry holds for its minor and all later ones.
# The builder copies them into each hop, so a new gate needs no new installer. See docs/preflight.md.
"1.16":
  # These lists follow kubernetes.io/docs/reference/using-api/deprecation-guide.
  removedApis: [apps/v1beta1, apps/v1beta2, extensions/v1beta1/daemonsets, extensions/v1beta1/deployments,
    extensions/v1beta1/networkpolicies, extensions/v1beta1/podsecuritypolicies, extensions/v1beta1/replicasets]
"1.22":
  removedApis: [extensions/v1beta1, apiextensions.k8s.io/v1beta1, apiregistration.k8s.io/v1beta1,
    authorization.k8s.io/v1beta1, rbac.authorization.k8s.io/v1beta1,
    admissionregistration.k8s.io/v1beta1/mutatingwebhookconfigurations,
    admissionregistration.k8s.io/v1beta1/validatingwebhookconfigurations,
    authentication.k8s.io/v1beta1/tokenreviews, certificates.k8s.io/v1beta1/certificatesigningrequests,
    coordination.k8s.io/v1beta1/leases, networking.k8s.io/v1beta1/ingresses,
    networking.k8s.io/v1beta1/ingressclasses, scheduling.k8s.io/v1beta1/priorityclasses,
    storage.k8s.io/v1beta1/csidrivers, storage.k8s.io/v1beta1/csinodes, storage.k8s.io/v1beta1/storageclasses,
    storage.k8s.io/v1beta1/volumeattachments]
"1.25":
  removedApis: [autoscaling/v2beta1, batch/v1beta1, discovery.k8s.io/v1beta1, events.k8s.io/v1beta1,
    node.k8s.io/v1beta1, policy/v1beta1]
  patchTargets: [etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubeletconfiguration]
"1.26":
  # The kubelet speaks only CRI v1.
  containerd: 1.6.0
  removedApis: [flowcontrol.apiserver.k8s.io/v1beta1, autoscaling/v2beta2]
"1.27":
  removedApis: [storage.k8s.io/v1beta1/csistoragecapacities]
"1.29":
  removedApis: [flowcontrol.apiserver.k8s.io/v1beta2]
"1.31":
  patchTargets: [corednsdeployment]
  externalEtcd: 3.5.11
"1.32":
  removedApis: [flowcontrol.apiserver.k8s.io/v1beta3]
"1.34":
  # etcd.io/docs/v3.6/upgrades/upgrade_3_6
  etcdUpgrades: {"3.6": 3.5.26}
"1.35":
  # KEP-5573
  refusesCgroupV1: true
  # kubernetes/kubernetes#133778
  migratedKubeletFlags: [pod-infra-container-image]
"1.36":
  externalEtcd: 3.5.24
"1.37":
  # etcd.io/docs/v3.7/upgrades/upgrade_3_7
  etcdUpgrades: {"3.7": 3.6.11}
  removedEtcdFlags: {"3.7": [experimental-]}
  removedKubeadmApis: [kubeadm.k8s.io/v1beta3]
  # kubernetes/kubernetes#138090
  patchTargets: [kubeproxydaemonset]
"1.38":
  # KEP-4033: the kubelet needs the RuntimeConfig call.
  containerd: 2.0.0
