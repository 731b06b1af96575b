# All that a spoken conversation needs: a model that listens, one that answers, and one that speaks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokenwire
resources:
  - ../speech
  - worker
