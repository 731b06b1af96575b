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
            # SparkAudio/Spark-TTS-0.5B can clone voices, but is not for commercial use.
            - { name: TOKENWIRE_MODEL, value: maya-research/maya1 }
          resources:
            requests: { ephemeral-storage: 16Gi } # 7 GB of weights, and compiled kernels
