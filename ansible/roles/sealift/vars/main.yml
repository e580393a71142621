---
sealift_architectures: {x86_64: amd64, aarch64: arm64, ppc64le: ppc64le, s390x: s390x}
# A relative path is taken from where ansible-playbook was started.
sealift_start: "{{ lookup('ansible.builtin.env', 'PWD') or playbook_dir }}"
sealift_run_folder: /run/sealift/ansible
sealift_bundle_folder: "{{ sealift_shared_folder or sealift_folder ~ '/files' }}"
sealift_bundle_path: "{{ [sealift_start, sealift_bundle | expanduser] | path_join }}"
sealift_parts: "{{ query('ansible.builtin.fileglob', sealift_bundle_path | regex_replace('[.]part0+1$', '.part[0-9]*')) | sort }}"
sealift_copied: "{{ [] if sealift_shared_folder else ([sealift_bundle_path] + sealift_parts + sealift_files) | unique }}"
sealift_common_words: "{{ ['./' ~ (sealift_bundle | basename), '--output=json'] + sealift_args }}"
sealift_stage_words: "{{ [sealift_installer, 'stage'] + sealift_common_words }}"
sealift_upgrade_words: "{{ [sealift_installer, 'upgrade', '--yes'] + sealift_common_words + sealift_upgrade_args }}"
