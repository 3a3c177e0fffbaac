# Apart from the rest, because deleting a namespace deletes its volumes, and so every model.
apiVersion: v1
kind: Namespace
metadata:
  name: rankfold
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
