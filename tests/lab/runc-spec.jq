# A node's runc spec. The positional arguments are its volumes, which it sees under /var/lib.
def bind(from; to): {destination: to, source: from, type: "bind", options: ["rbind"]};
def fs(type; to; options): {destination: to, source: type, type: type, options: options};

($caps | split(",") | map("CAP_" + ascii_upcase)) as $caps
| {
  ociVersion: "1.0.2",
  hostname: $node,
  root: {path: "rootfs"},
  process: {
    args: ["/bin/sh", "-ec", $init],
    cwd: "/",
    user: {uid: 0, gid: 0},
    env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "container=lab"],
    capabilities: {bounding: $caps, effective: $caps, permitted: $caps}
  },
  mounts: [
    fs("proc"; "/proc"; []),
    fs("tmpfs"; "/dev"; ["mode=755"]),
    fs("devpts"; "/dev/pts"; ["newinstance", "ptmxmode=0666"]),
    fs("tmpfs"; "/dev/shm"; []),
    fs("sysfs"; "/sys"; ["ro"]),
    fs("cgroup"; "/sys/fs/cgroup"; ["rw"]),
    fs("tmpfs"; "/run"; ["mode=755"]),
    fs("tmpfs"; "/tmp"; []),
    bind("/dev/null"; "/dev/kmsg"),
    bind($media; "/media"),
    bind($dir + "/shadow"; "/run/shadow"),
    ($ARGS.positional[] | bind(.; "/var/lib/" + (split("/") | last)))
  ],
  linux: {
    cgroupsPath: $cgroup,
    resources: {devices: [{allow: true, access: "rwm"}]},
    namespaces: [
      {type: "pid"}, {type: "ipc"}, {type: "uts"}, {type: "mount"}, {type: "cgroup"},
      {type: "network", path: ("/run/netns/" + $id)}
    ]
  }
}
