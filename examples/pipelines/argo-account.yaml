# The account of argo.yaml's pod, with what Argo's executor needs to report a step's result.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rankfold-step
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rankfold-step
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rankfold-step
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rankfold-step}
subjects:
  - {kind: ServiceAccount, name: rankfold-step}
