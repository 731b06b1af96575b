apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenwire
resources:
  - namespace.yaml
  - router.yaml
  - router-scaling.yaml
  - services.yaml
  - network-policy.yaml
  - store.yaml
  - worker
components:
  - version
