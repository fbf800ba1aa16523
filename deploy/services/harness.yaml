apiVersion: apps/v1
kind: Deployment
metadata: {name: harness}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: harness}
  template:
    metadata:
      labels: {app.kubernetes.io/name: harness}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: rollmesh
          args: [harness]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: harness}
spec:
  selector: {app.kubernetes.io/name: harness}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: harness}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: harness}
  minReplicas: 1
  maxReplicas: 32
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m} # episodes share one worker, which has one core at most
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: harness}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: harness}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
