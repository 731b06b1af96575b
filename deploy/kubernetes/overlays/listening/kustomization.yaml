apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenwire
resources:
  - ../cpu # or ../gpu, for the chat model
  - worker
images:
  - { name: tokenwire-router, newName: tokenwire-router-speech } # it detects voices, on the CPU
