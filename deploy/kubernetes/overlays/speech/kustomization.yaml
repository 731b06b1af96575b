apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenwire
resources:
  - ../cpu # or ../gpu, for the chat model
  - worker
  - voices.yaml
images:
  - { name: tokenwire-router, newName: tokenwire-router-speech-gpu }
patches:
  - path: router.yaml
  # A codec's load does not show in the CPU's, so routers also follow the demand for speech.
  - target: { kind: HorizontalPodAutoscaler, name: router }
    patch: |
      - { op: replace, path: /spec/maxReplicas, value: 4 }
      - op: add
        path: /spec/metrics/-
        value:
          type: External
          external:
            metric:
              name: tokenwire_demand
              selector:
                matchLabels: { model: speech }
            target: { type: AverageValue, averageValue: "128" }
