apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: notes.shop.example.com
  labels: {version: "@VERSION@"}
spec:
  group: shop.example.com
  scope: Namespaced
  names: {kind: Note, plural: notes}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
