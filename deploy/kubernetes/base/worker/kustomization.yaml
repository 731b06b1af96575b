# The workers of one model. An overlay includes this again for each further model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - scaling.yaml
components:
  - ../version
