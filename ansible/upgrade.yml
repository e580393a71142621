---
- name: Bring a sealift bundle to a cluster
  hosts: "{{ sealift_hosts | default('all') }}"
  become: true
  gather_facts: false
  # No installer starts unless every node has the bundle.
  any_errors_fatal: true
  roles:
    - sealift
