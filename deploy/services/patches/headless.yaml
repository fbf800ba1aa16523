# A coordinator chooses among replicas by itself, so their name must give every address.
apiVersion: v1
kind: Service
metadata: {name: each}
spec:
  clusterIP: None
  # A draining replica says that it is full. Out of DNS, it would be dropped at its first stall.
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: 7400}
