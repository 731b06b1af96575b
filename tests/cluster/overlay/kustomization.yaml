# Changes the image, the engine and the sizes, and nothing of how pods start and stop.
# namespace.py fills in this folder's variables.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: $namespace
resources:
  - manifests/overlays/cpu
  - client.yaml
generatorOptions: { disableNameSuffixHash: true }
secretGenerator:
  - name: tokenwire
    literals: [api-key=$key, link-token=$token, store-password=$token]
configMapGenerator:
  - name: files
    files:
      - files/config.json
      - files/tokenizer.json
      - files/tokenizer_config.json
      - files/replay.json
      - files/replies.json
      - files/traffic.py
patches:
  - path: worker.yaml
  - target: { kind: Deployment }
    patch: |
      - { op: replace, path: /spec/template/spec/containers/0/image, value: "$image" }
      - op: replace
        path: /spec/template/spec/containers/0/resources/requests
        value: { cpu: 100m, memory: 256Mi }
  # It would need a second image and a volume. Routers must serve all else while it is down.
  - target: { kind: StatefulSet }
    patch: |
      - { op: add, path: /spec/replicas, value: 0 }
  - target: { kind: HorizontalPodAutoscaler }
    patch: |
      - { op: replace, path: /spec/maxReplicas, value: 2 }
