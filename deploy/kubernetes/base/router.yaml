apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  progressDeadlineSeconds: 2400 # longer than the start-up probe waits
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenwire-router
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenwire-router
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 950 # the sleep below, then the drain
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
              app.kubernetes.io/name: tokenwire-router
      containers:
        - name: router
          image: tokenwire-router
          args: [--worker, "workers:50051"]
          # Settings are variables, because a patch adds to these, but would replace a list of args.
          env:
            - { name: TOKENWIRE_GRPC_PORT, value: "50051" }
            - { name: TOKENWIRE_LOG_FORMAT, value: json }
            # Room for an agent's long turn. A router exits as soon as its last request has ended.
            - { name: TOKENWIRE_DRAIN_TIMEOUT, value: "900" }
            - { name: TOKENWIRE_API_KEY_FILE, value: /etc/tokenwire/keys }
            - name: TOKENWIRE_LINK_TOKEN
              valueFrom:
                secretKeyRef: { name: tokenwire, key: link-token }
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: { name: tokenwire, key: store-password }
            - { name: TOKENWIRE_STORE, value: "redis://:$(STORE_PASSWORD)@store:6379" }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 50051 }
          # A new router gets no requests until it serves its workers' models, however late they are.
          startupProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 700
          # It then stays in the Service with no worker too, where it can tell clients what is wrong.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 15 # a hung router has nothing to drain
          lifecycle:
            # Proxies must first learn that it is going. gRPC clients then move within 33 s.
            preStop:
              sleep: { seconds: 40 }
          resources:
            requests: { cpu: "1", memory: 1Gi, ephemeral-storage: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
            - { name: keys, mountPath: /etc/tokenwire, readOnly: true } # a subPath would never change
      volumes:
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        # The file `keys` is the one `api-key`, unless the second Secret exists and replaces it.
        - name: keys
          projected:
            sources:
              - secret: { name: tokenwire, items: [{ key: api-key, path: keys }] }
              - secret: { name: tokenwire-keys, optional: true }
