---
galaxy_info:
  role_name: sealift
  namespace: sealift
  author: sealift
  description: Copies a sealift bundle to the nodes of a kubeadm cluster, stages it, and upgrades
  license: Apache-2.0
  min_ansible_version: "2.15"
dependencies: []
