# An Argo Workflows step that trains job.yaml from a volume, and leaves the model there.
#
#   kubectl create secret generic rankfold-client \
#     --from-file=token=ci.token --from-file=ca.crt=secrets/tls.crt
#   kubectl apply -f examples/pipelines/argo-account.yaml
#   argo submit examples/pipelines/argo.yaml
#
# The job's id is the same in every try, so a retry attaches to the job and does not train again.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
spec:
  entrypoint: train
  serviceAccountName: rankfold-step
  arguments:
    parameters:
      - {name: server, value: "rankfold.rankfold.svc:7450"}
      - {name: spec, value: job.yaml}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: training-data}
    - name: credentials
      secret: {secretName: rankfold-client}
  templates:
    - name: train
      retryStrategy:
        limit: "10"
        retryPolicy: Always
        # A lost pod or a server out of reach is worth a retry. These codes would only come again.
        expression: lastRetry.exitCode not in ["1", "2", "3", "4", "77"]
        backoff: {duration: 10s, factor: 2}
      container:
        image: registry.example.com/rankfold:cpu
        command: [rankfold, run]
        args:
          - /data/{{workflow.parameters.spec}}
          # Not the pod's name, which changes. Give each training step a suffix of its own.
          - --id={{workflow.uid}}-train
          - --label=workflow={{workflow.name}}
          - --out=/data/models/{{workflow.name}}
          - --retry-seconds=300
        env:
          - {name: RANKFOLD_SERVER, value: "{{workflow.parameters.server}}"}
          - {name: RANKFOLD_TLS_CA, value: /credentials/ca.crt}
          - {name: RANKFOLD_TOKEN_FILE, value: /credentials/token}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: data, mountPath: /data}
          - {name: credentials, mountPath: /credentials, readOnly: true}
