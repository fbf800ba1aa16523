apiVersion: apps/v1
kind: Deployment
metadata: {name: scoring}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: scoring}
  template:
    metadata:
      labels: {app.kubernetes.io/name: scoring}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: rollmesh
          args: [scoring]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: scoring}
spec:
  selector: {app.kubernetes.io/name: scoring}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: scoring}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scoring}
  minReplicas: 1
  maxReplicas: 32
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 800m}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: scoring}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: scoring}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
