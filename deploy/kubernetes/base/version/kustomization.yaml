# Tags every image with the version in pyproject.toml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - { name: tokenwire-router, newTag: &version 0.2.0 }
  - { name: tokenwire-worker, newTag: *version }
