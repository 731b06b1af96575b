# The Valkey in which routers keep stored responses. While it is down, they serve all else.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  serviceName: store
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenwire-store
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenwire-store
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9.0.1
          command: [valkey-server]
          # When it is full, the responses that have gone unused for longest give way.
          args: [--requirepass, $(PASSWORD), --maxmemory, 1gb, --maxmemory-policy, volatile-ttl,
                 --appendonly, "yes", --save, ""]
          workingDir: /data
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: tokenwire, key: store-password }
          ports:
            - { name: redis, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: redis }
            periodSeconds: 2
          resources:
            requests: { cpu: 100m, memory: 2Gi } # a rewrite of its log may copy all its data
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 4Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: store
spec:
  selector:
    app.kubernetes.io/name: tokenwire-store
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: store
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenwire-store
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: tokenwire-router
      ports:
        - port: redis
