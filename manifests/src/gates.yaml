# What each Kubernetes minor demands of a cluster. An entry holds for its minor and all later ones.
# The builder copies them into each hop, so a new gate needs no new installer. See docs/preflight.md.
"1.25":
  patchTargets: [etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubeletconfiguration]
"1.26":
  # The kubelet speaks only CRI v1.
  containerd: 1.6.0
  # These lists follow kubernetes.io/docs/reference/using-api/deprecation-guide.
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
"1.38":
  # KEP-4033: the kubelet needs the RuntimeConfig call.
  containerd: 2.0.0
