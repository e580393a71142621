# The manifests of the addon "web". Version 1 is installed by hand; 2 drops a field and adds objects; 3 drops objects.
def named($kind; $name): {apiVersion: "v1", kind: $kind, metadata: {name: $name, namespace: "web"}};
def container: {name: "main", $image, command: ["busybox", "sh", "-c", $command]};
def pods($app; $container): {
  selector: {matchLabels: {$app}},
  template: {metadata: {labels: {$app}}, spec: {
    terminationGracePeriodSeconds: 1, tolerations: [{operator: "Exists"}], containers: [$container]}}};
def crd($kind): ($kind | ascii_downcase + "s") as $plural | {
  apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition", metadata: {name: "\($plural).example.com"},
  spec: {group: "example.com", scope: "Namespaced", names: {$kind, $plural}, versions: [{name: "v1", served: true, storage: true,
    schema: {openAPIV3Schema: {type: "object", "x-kubernetes-preserve-unknown-fields": true}}}]}};

{apiVersion: "v1", kind: "List", items: [
  # A custom resource comes before its CRD, and names no namespace.
  (select($version == 2) | {apiVersion: "example.com/v1", kind: "Gadget", metadata: {name: "new"}}, crd("Gadget")),
  {apiVersion: "v1", kind: "Namespace", metadata: {name: "web"}},
  crd("Widget"),
  named("Secret"; "token") + {stringData: {token: "hush-\($version)"}},
  named("ConfigMap"; "settings") + {data: {
    subnet: (if $version == 1 then "none" else "${sealift.podSubnet}" end), level: "info", version: "\($version)"}},
  (select($version == 2) | named("ConfigMap"; "interim")),
  (select($version > 1) | named("ConfigMap"; "large-a", "large-b") + {data: {content: "small"}}),
  named("DaemonSet"; "web") + {apiVersion: "apps/v1", spec: pods("web"; container + {
    env: [{name: "KEPT", value: "yes"}, (select($version == 1) | {name: "DROPPED", value: "yes"})]})},
  # The old and the new probe cannot stand together.
  named("Deployment"; "idle") + {apiVersion: "apps/v1", spec: (pods($idle; container + {
    readinessProbe: (if $version == 1 then {exec: {command: ["true"]}} else {tcpSocket: {port: 80}} end)}) + {replicas: 0})},
  named("Job"; "migrate") + {apiVersion: "batch/v1", spec: {template: {spec: {
    restartPolicy: "Never", containers: [container + {command: ["busybox", "echo", "\($version)"]}]}}}}
]}
