apiVersion: v1
kind: ServiceAccount
metadata:
  name: flink-webhook
  namespace: kubectl-flink
---
# The server fills this with its certificates.
apiVersion: v1
kind: Secret
metadata:
  name: flink-webhook
  namespace: kubectl-flink
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flink-webhook
  namespace: kubectl-flink
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [flink-webhook]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flink-webhook-rules]
    verbs: [get]
  # To see that the API server reaches it, before it arms the configurations.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:flink-webhook:443"]
    verbs: [get]
  # To know the writes of a run.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flink-webhook
  namespace: kubectl-flink
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flink-webhook}
subjects:
  - {kind: ServiceAccount, name: flink-webhook, namespace: kubectl-flink}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [kubectl-flink]
    verbs: [get, update]
  - apiGroups: [flink.apache.org]
    resources: [flinkdeployments, flinksessionjobs, flinkstatesnapshots, flinkbluegreendeployments]
    verbs: [get, list]
  - apiGroups: [flinkoperator.k8s.io]
    resources: [flinkclusters]
    verbs: [get, list]
  - apiGroups: [combo.io]
    resources: [templates]
    verbs: [get]
  # To pin a template on what was created before it.
  - apiGroups: [combo.io]
    resources: [combinations]
    verbs: [list, patch]
  # To tell a Namespace that is terminating or in audit mode, and an operator's service account.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  # To know the settings that a job has from the Apache operator's defaults.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [flink-operator-config]
    verbs: [get]
  # To keep its CA on the CRDs that it converts.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [flinkdeployments.flink.apache.org, flinkclusters.flinkoperator.k8s.io]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-flink-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-flink-webhook}
subjects:
  - {kind: ServiceAccount, name: flink-webhook, namespace: kubectl-flink}
---
apiVersion: v1
kind: Service
metadata:
  name: flink-webhook
  namespace: kubectl-flink
spec:
  selector:
    app.kubernetes.io/name: flink-webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flink-webhook
  namespace: kubectl-flink
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: flink-webhook
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flink-webhook
  namespace: kubectl-flink
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: flink-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: flink-webhook
    spec:
      serviceAccountName: flink-webhook
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: flink-webhook
      containers:
        - name: webhook
          image: kubectl-flink:0.1.0
          command: [/usr/local/bin/flink-webhook]
          args: ["--listen", "[::]:8443", --manage]
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
