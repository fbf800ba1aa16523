apiVersion: apps/v1
kind: Deployment
metadata: {name: coordinator}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: coordinator}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: coordinator}
      containers:
        - name: rollmesh
          args:
            - coordinator
            - --runtime=runtime:7400
            - --harness=harness:7400
            - --taskset=taskset:7400
            - --scoring=scoring:7400
            - --gateway=0.0.0.0:7480
            - --gateway-host=$(POD_IP) # an agent must reach the coordinator that has its episode
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: ROLLMESH_STORE # by name, since without it each Pod would make a store of its own
              valueFrom:
                secretKeyRef: {name: store, key: ROLLMESH_STORE}
          envFrom:
            - secretRef: {name: store}
            - secretRef: {name: keys}
          ports:
            - {name: gateway, containerPort: 7480}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata: {name: coordinator}
spec:
  selector: {app.kubernetes.io/name: coordinator}
  ports:
    - {name: grpc, port: 7400}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: coordinator}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: coordinator}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m} # it can use one core at most
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: coordinator}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: coordinator}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
