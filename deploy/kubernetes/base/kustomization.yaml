# A server for CPU jobs. It needs ../namespace.yaml, and waits for the Secrets
# rankfold-tls and rankfold-tokens.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rankfold
labels:
  - pairs: {app.kubernetes.io/name: rankfold}
    includeSelectors: true
resources:
  - network.yaml
  - server.yaml
images:
  - {name: rankfold, newName: registry.example.com/rankfold, newTag: cpu}
