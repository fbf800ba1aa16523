apiVersion: apps/v1
kind: Deployment
metadata: {name: taskset}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: taskset}
  template:
    metadata:
      labels: {app.kubernetes.io/name: taskset}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: rollmesh
          args: [taskset]
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata: {name: taskset}
spec:
  selector: {app.kubernetes.io/name: taskset}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: taskset}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: taskset}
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
metadata: {name: taskset}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: taskset}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
