apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namePrefix: listening-
resources:
  - ../../../base/worker
labels:
  - pairs: { model: listening }
    includeSelectors: true
patches:
  - path: worker.yaml
  - target: { kind: HorizontalPodAutoscaler }
    patch: |
      - { op: replace, path: /spec/metrics/0/external/metric/selector/matchLabels/model, value: listening }
