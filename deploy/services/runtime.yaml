apiVersion: apps/v1
kind: Deployment
metadata: {name: runtime}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: runtime}
  template:
    metadata:
      labels: {app.kubernetes.io/name: runtime}
    spec:
      serviceAccountName: runtime
      containers:
        - name: rollmesh
          args: [runtime]
          env:
            - {name: ROLLMESH_KUBERNETES_NAMESPACE, value: set-by-kustomize}
          envFrom:
            - configMapRef: {name: runtime}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: runtime}
---
apiVersion: v1
kind: Service
metadata: {name: runtime}
spec:
  selector: {app.kubernetes.io/name: runtime}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: runtime}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: runtime}
  minReplicas: 1
  maxReplicas: 128
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m} # it can use one core at most
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: runtime}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: runtime}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
