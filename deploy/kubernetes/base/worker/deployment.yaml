apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  progressDeadlineSeconds: 2100 # longer than the start-up probe waits
  minReadySeconds: 35 # routers find a new worker by DNS, whose answers may be cached for 30 s
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenwire-worker
      model: chat
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenwire-worker
        model: chat
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # up to 25 s of draining, then routers move what is left
      securityContext:
        runAsNonRoot: true
        fsGroup: 0
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tokenwire-worker
              model: chat
      containers:
        - name: worker
          image: tokenwire-worker
          # Settings are variables, which leaves args free for vLLM's own.
          args: []
          env:
            - { name: TOKENWIRE_METRICS_PORT, value: "9100" }
            - { name: TOKENWIRE_LOG_FORMAT, value: json }
            - name: TOKENWIRE_SERVED_NAME
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['model']" }
            - name: TOKENWIRE_LINK_TOKEN
              valueFrom:
                secretKeyRef: { name: tokenwire, key: link-token }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: tokenwire, key: hf-token, optional: true }
            # Otherwise torch starts a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9100 }
          # A worker listens once its model is downloaded and loaded, which may take 30 minutes.
          startupProbe:
            grpc: { port: 50051 }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 5
            timeoutSeconds: 5
          # This also restarts a worker whose engine has stalled.
          livenessProbe:
            grpc: { port: 50051 }
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 15 # routers have moved its requests already
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
