apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: tokenwire
spec:
  template:
    spec:
      containers:
        - name: worker
          command: [tokenwire-worker]
          env:
            - { name: TOKENWIRE_MODEL, value: /files }
            - { name: TOKENWIRE_ENGINE, value: replay }
            - { name: TOKENWIRE_REPLAY, value: /files/replay.json }
          volumeMounts:
            - { name: files, mountPath: /files }
      volumes:
        - { name: files, configMap: { name: files } }
