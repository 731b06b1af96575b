# Traffic comes from inside the cluster, since a port-forward would pass by the Service.
apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  securityContext:
    runAsNonRoot: true
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: client
      image: "$image"
      command: [sleep, infinity]
      env:
        - name: TOKENWIRE_API_KEY
          valueFrom:
            secretKeyRef: { name: tokenwire, key: api-key }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: files, mountPath: /files }
  volumes:
    - { name: files, configMap: { name: files } }
