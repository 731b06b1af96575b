# Moves workers to vLLM, with a GPU each.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - { name: tokenwire-worker, newName: tokenwire-worker-gpu }
patches:
  - path: worker.yaml
  - target: { kind: HorizontalPodAutoscaler, name: worker }
    patch: |
      - { op: replace, path: /spec/metrics/0/external/target/averageValue, value: "64" }
