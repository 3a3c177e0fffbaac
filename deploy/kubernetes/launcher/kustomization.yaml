# A small server that runs each attempt as a Job, in place of running it in its own pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rankfold
resources:
  - ../base
  - rbac.yaml
  - workers.yaml
patches:
  - target: {kind: StatefulSet}
    path: server.yaml
  - target: {kind: NetworkPolicy, name: rankfold}
    patch: |
      - op: add
        path: /spec/ingress/-
        value:
          ports: [{port: workers}]
          from: [{podSelector: {matchExpressions: [{key: rankfold-attempt, operator: Exists}]}}]
