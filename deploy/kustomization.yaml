# kubectl apply -k deploy. See docs/reference/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - services
  - sandboxes
  - postgres # leave it out to use your own

images:
  - name: rollmesh
    newName: registry.example.com/rollmesh
    newTag: "1"

# A generated name ends in a hash of its content, so a change replaces the Pods that use it.
configMapGenerator:
  - name: tasksets
    namespace: rollmesh
    files: # each is /tasksets/NAME to the services
      - tasksets/letters.py
  - name: runtime
    namespace: rollmesh
    literals: # the operator's settings in docs/reference/kubernetes.md
      - ROLLMESH_DEFAULT_RUNTIME=kubernetes

secretGenerator:
  - {name: token, namespace: rollmesh, files: [secrets/token]}
  - {name: store, namespace: rollmesh, envs: [secrets/store.env]}
  - {name: keys, namespace: rollmesh, envs: [secrets/keys.env]}

replacements:
  - source: {kind: Role, name: sandboxes, fieldPath: metadata.namespace}
    targets:
      - select: {kind: Deployment, name: runtime}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=ROLLMESH_KUBERNETES_NAMESPACE].value"]
