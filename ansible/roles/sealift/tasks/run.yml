---
# `upgrade` stages by itself, once every node has passed preflight.
- name: Run the installer, apart from the connection
  vars:
    sealift_words: "{{ sealift_upgrade_words if sealift_state == 'upgraded' else sealift_stage_words }}"
    sealift_order:
      - "{{ sealift_run_folder }}"
      - "{{ (sealift_contact.stdout | from_json).directory | basename }}"
      - cd {{ sealift_bundle_folder | quote }} && {{ sealift_words | map('string') | map('quote') | join(' ') }}
    ansible_ssh_retries: "{{ sealift_reconnections }}"
  block:
    # A task of its own, so that all nodes have started before any takes up a fork to wait.
    - name: Start the installer
      ansible.builtin.command:
        argv: "{{ ['sh', sealift_folder ~ '/detached', 'start'] + sealift_order }}"
      changed_when: false

    - name: Wait for the installer; its progress is in /var/log/sealift/sealift.log
      ansible.builtin.command:
        argv: "{{ ['sh', sealift_folder ~ '/detached', 'await'] + sealift_order }}"
      register: sealift_run
      changed_when: sealift_run.rc == 0 and (sealift_run.stdout | from_json).changed

- name: Keep the result
  ansible.builtin.set_fact:
    sealift_result: "{{ sealift_run.stdout | from_json }}"
