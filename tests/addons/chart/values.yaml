image: registry.k8s.io/busybox:1
command: sleep 86400
greeting: default
domain: unset
password: unset
hook: ""
