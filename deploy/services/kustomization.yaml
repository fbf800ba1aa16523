apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rollmesh

resources:
  - namespace.yaml
  - coordinator.yaml
  - runtime.yaml
  - harness.yaml
  - taskset.yaml
  - scoring.yaml
  - network.yaml

labels:
  - pairs: {app.kubernetes.io/part-of: rollmesh}
    includeTemplates: true

patches:
  - path: patches/deployment.yaml
    target: {kind: Deployment}
  - path: patches/tasksets.yaml
    target: {kind: Deployment, name: harness|taskset|scoring}
  - path: patches/headless.yaml
    target: {kind: Service, name: runtime|harness|taskset|scoring}
  - path: patches/autoscaler.yaml
    target: {kind: HorizontalPodAutoscaler}
