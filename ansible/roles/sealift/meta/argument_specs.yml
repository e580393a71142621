---
argument_specs:
  main:
    short_description: Copy a bundle to the nodes, stage it, and upgrade
    options:
      sealift_bundle:
        description: The bundle, on the controller.
        type: path
        required: true
      sealift_keys:
        description: Public keys, on the controller. One of them must have signed the installer.
        type: list
        elements: path
        required: true
      sealift_quorum:
        description: How many of them must sign, on a node that trusts no key yet.
        type: int
      sealift_state:
        description: How far to go.
        type: str
        choices: [copied, staged, upgraded]
      sealift_files:
        description: Further files, which go beside the bundle.
        type: list
        elements: path
      sealift_args:
        description: Further arguments for stage, plan and upgrade, which run in the bundle's directory.
        type: list
        elements: str
      sealift_upgrade_args:
        description: Further arguments for plan and upgrade.
        type: list
        elements: str
      sealift_shared_folder:
        description: Where each node has the bundle and those files already. They are then not copied.
        type: str
      sealift_folder:
        description: Where the copies go on each node.
        type: str
      sealift_installer:
        description: Where the installer goes on each node.
        type: str
      sealift_reconnections:
        description: How often ssh tries again, up to 30 s apart, while an installer is at work.
        type: int
