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
            - { name: TOKENWIRE_MODEL, value: openai/whisper-base }
            - { name: TOKENWIRE_CACHE_GIB, value: "1" }
          resources:
            requests: { cpu: "2", memory: 3Gi, ephemeral-storage: 1Gi } # the disk holds the weights
            limits: { memory: 4Gi }
