---
- name: Make the directory for the copies
  ansible.builtin.file:
    path: "{{ sealift_folder }}/files"
    state: directory
    mode: "0700"

- name: List the copies of earlier plays
  ansible.builtin.find:
    paths: ["{{ sealift_folder }}/files"]
  register: sealift_earlier

# An earlier bundle in one file would also go before the parts of this one.
- name: Remove those that are not needed
  ansible.builtin.file:
    path: "{{ sealift_folder }}/files/{{ item }}"
    state: absent
  loop: "{{ sealift_earlier.files | map(attribute='path') | map('basename') | difference(sealift_copied | map('basename')) }}"

- name: Copy the bundle and its further files
  ansible.builtin.copy:
    src: "{{ [sealift_start, item | expanduser] | path_join }}"
    dest: "{{ sealift_folder }}/files/{{ item | basename }}"
    mode: "0600"
  loop: "{{ sealift_copied }}"
  register: sealift_copies

- name: Copy the script that outlives a connection
  ansible.builtin.copy:
    src: detached
    dest: "{{ sealift_folder }}/detached"
    mode: "0600"

- name: Ask which keys the node trusts
  ansible.builtin.command:
    argv: ["{{ sealift_installer }}", trust, list, --output=json]
  register: sealift_trusted
  when: not (ansible_check_mode and sealift_installer_copy is changed)
  check_mode: false
  changed_when: false

# A store that has keys is the site's: adding to it would bring back a key that a rotation has retired.
- name: Fill an empty trust store
  when: sealift_trusted is not skipped and (sealift_trusted.stdout | from_json)['keys'] | length == 0
  block:
    - name: Copy the keys
      ansible.builtin.copy:
        src: "{{ [sealift_start, item | expanduser] | path_join }}"
        dest: "{{ sealift_folder }}/key{{ sealift_index }}.pub"
        mode: "0600"
      loop: "{{ sealift_keys }}"
      loop_control:
        index_var: sealift_index

    # In one task, so that no lost connection leaves the keys without their quorum.
    - name: Trust the keys
      ansible.builtin.shell: |
        trap '' HUP PIPE
        {% for number in range(sealift_keys | length) %}
        {{ sealift_installer | quote }} trust add {{ (sealift_folder ~ '/key' ~ number ~ '.pub') | quote }} &&
        {% endfor %}
        {{ sealift_installer | quote }} trust quorum {{ sealift_quorum | int }} ||
        { {{ sealift_installer | quote }} trust reset; exit 1; }
      changed_when: true
