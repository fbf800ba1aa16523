# For the services that run users' code.
apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  template:
    spec:
      containers:
        - name: rollmesh
          volumeMounts:
            - {name: tasksets, mountPath: /tasksets, readOnly: true}
      volumes:
        - {name: tasksets, configMap: {name: tasksets}}
