# The codec runs in the router. On CPUs it would hold few of the streams that a worker can make.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # a rollout needs no spare GPU
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: router
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: tokenwire, key: hf-token, optional: true }
            # Otherwise torch starts a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          resources:
            requests: { cpu: "4", memory: 4Gi, ephemeral-storage: 4Gi } # the disk holds the codec
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: voices, mountPath: /voices }
      volumes:
        - name: voices
          persistentVolumeClaim: { claimName: voices }
