---
# meta/argument_specs.yml describes each.
sealift_quorum: 1
sealift_state: upgraded
sealift_files: []
sealift_args: []
sealift_upgrade_args: []
sealift_shared_folder: ""
sealift_folder: /var/lib/sealift/ansible
sealift_installer: /usr/local/bin/sealift-node
sealift_reconnections: 60
