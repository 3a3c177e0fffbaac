apiVersion: v1
kind: ServiceAccount
metadata:
  name: rankfold-worker
automountServiceAccountToken: false
---
# The server reads this for each attempt. It sets the first container's command, token, processors,
# memory and GPU. Add node selectors, tolerations or a priority class here.
apiVersion: v1
kind: PodTemplate
metadata:
  name: rankfold-worker
template:
  spec:
    serviceAccountName: rankfold-worker
    # Time to save a checkpoint when the pod is evicted.
    terminationGracePeriodSeconds: 60
    securityContext:
      runAsNonRoot: true
      runAsUser: 10001
      runAsGroup: 10001
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: worker
        image: registry.example.com/rankfold:cpu
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
          - {name: shm, mountPath: /dev/shm}
    volumes:
      - name: tmp
        emptyDir: {}
      # Replicas exchange through it, and a container's own is small.
      - name: shm
        emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: rankfold-workers
spec:
  selector: {app.kubernetes.io/name: rankfold}
  # A server that drains still takes checkpoints.
  publishNotReadyAddresses: true
  ports:
    - {name: workers, port: 7452, targetPort: workers}
---
# NCCL's ports have no authentication, so only other workers may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rankfold-workers
spec:
  podSelector:
    matchExpressions: [{key: rankfold-attempt, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchExpressions: [{key: rankfold-attempt, operator: Exists}]}}]
