apiVersion: v1
kind: Namespace
metadata:
  name: rollmesh
  labels: {pod-security.kubernetes.io/enforce: restricted}
