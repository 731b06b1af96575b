apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  template:
    spec:
      containers:
        - name: worker
          env:
            - { name: TOKENWIRE_MODEL, value: openai/whisper-large-v3-turbo }
          resources:
            requests: { ephemeral-storage: 8Gi } # 2 GB of weights, and compiled kernels
