apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: services}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: rollmesh}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: rollmesh}
    - ports: [{port: 9400}] # for Prometheus, wherever it runs
---
# For trainers and outside agents, wherever they run. Both ports ask for a secret.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: coordinator}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: coordinator}
  ingress:
    - ports: [{port: 7400}, {port: 7480}]
