# What the five Deployments share. None sets `replicas`, or each `apply` would undo its autoscaler.
apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  minReadySeconds: 10 # for the coordinators to find a replica before the one that it replaces drains
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9400"}
    spec:
      terminationGracePeriodSeconds: 3660 # longer than the drain, so that it can still clean up
      enableServiceLinks: false
      shareProcessNamespace: true # so the Pod's first process reaps what users' code leaves behind
      securityContext:
        runAsNonRoot: true
        runAsUser: 7400
        runAsGroup: 7400
        fsGroup: 7400
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rollmesh
          image: rollmesh
          command: # each service's `args` follow
            - rollmesh
            - serve
            - --listen=0.0.0.0:7400
            - --metrics=0.0.0.0:9400
            - --json-logs
            - --drain-seconds=3600
          env:
            - {name: ROLLMESH_TOKEN_FILE, value: /token/token}
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: metrics, containerPort: 9400}
          startupProbe:
            grpc: {port: 7400}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 7400}
            periodSeconds: 5
            timeoutSeconds: 5
          # It passes during a drain. It is patient, since a restart costs every episode in flight.
          livenessProbe:
            grpc: {port: 7400, service: liveness}
            periodSeconds: 20
            timeoutSeconds: 20
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /token, readOnly: true}
            - {name: home, mountPath: /home/rollmesh}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: token, secret: {secretName: token}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
