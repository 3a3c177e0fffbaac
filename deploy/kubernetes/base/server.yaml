apiVersion: v1
kind: ServiceAccount
metadata:
  name: rankfold
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rankfold
spec:
  # A second replica would be a separate server, with jobs of its own.
  replicas: 1
  serviceName: rankfold-metrics
  template:
    spec:
      serviceAccountName: rankfold
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: rankfold
          args:
            - --listen=0.0.0.0:7450
            - --metrics-listen=0.0.0.0:7451
            - --public-metrics
            # The server must own this folder, and the volume's top belongs to root.
            - --state-dir=/var/lib/rankfold/state
            - --tls-cert=/etc/rankfold/tls.crt
            - --tls-key=/etc/rankfold/tls.key
            - --tokens=/etc/rankfold/tokens
            - --drain-timeout=50s
          ports:
            - {name: grpc, containerPort: 7450}
            - {name: metrics, containerPort: 7451}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # The server derives its jobs' threads and memory from these.
            limits: {cpu: "4", memory: 16Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rankfold}
            - {name: secrets, mountPath: /etc/rankfold, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret: {name: rankfold-tls}
              - secret: {name: rankfold-tokens}
        - name: tmp
          emptyDir: {}
        # Replicas exchange through it, and a container's own is small.
        - name: shm
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
