# Whoever can make Pods in a namespace can read its Secrets, so this one holds nothing of the stack.
apiVersion: v1
kind: Namespace
metadata:
  name: rollmesh-sandboxes
  labels: {pod-security.kubernetes.io/enforce: baseline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete, list, patch, watch]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: runtime}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxes}
subjects:
  - {kind: ServiceAccount, name: runtime, namespace: rollmesh}
