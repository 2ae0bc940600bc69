# Example Jobs around an Argo CD sync. With Flux, put each in a Kustomization of its own, ordered by dependsOn.
# They need a service account with the upgrader's roles, and the target's manifests under /target. CRDs can be
# larger than a ConfigMap, so this takes a volume claim that your pipeline fills.
apiVersion: batch/v1
kind: Job
metadata:
  name: flink-upgrade-prepare
  namespace: kubectl-flink
  annotations: {argocd.argoproj.io/hook: PreSync}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: flink-upgrader
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: target, persistentVolumeClaim: {claimName: flink-operator-target}}]
      containers:
        - name: upgrade
          image: kubectl-flink:0.1.0
          command: [kubectl-flink, upgrade, --prepare, --yes, -f, /target]
          volumeMounts: [{name: target, mountPath: /target, readOnly: true}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: flink-upgrade-verify
  namespace: kubectl-flink
  annotations: {argocd.argoproj.io/hook: PostSync}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: flink-upgrader
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      volumes: [{name: target, persistentVolumeClaim: {claimName: flink-operator-target}}]
      containers:
        - name: upgrade
          image: kubectl-flink:0.1.0
          command: [kubectl-flink, upgrade, --verify, --yes, -f, /target]
          volumeMounts: [{name: target, mountPath: /target, readOnly: true}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
