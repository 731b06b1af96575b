apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # a rollout needs no spare GPU
  template:
    spec:
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { memory: 32Gi, nvidia.com/gpu: 1 }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
      volumes:
        # vLLM's processes talk through shared memory, of which a container has only 64 MiB.
        - name: shm
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
