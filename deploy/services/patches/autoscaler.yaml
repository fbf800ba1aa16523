apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: each}
spec:
  behavior:
    scaleDown: # load comes and goes with the trainer's steps
      stabilizationWindowSeconds: 900
      policies:
        - {type: Percent, value: 25, periodSeconds: 120}
