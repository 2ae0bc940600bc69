# Roles for the plugin's users. Bind each with a ClusterRoleBinding, and its `-secrets` companion with a RoleBinding
# in kubectl-flink (journals) and in the operator's namespace (its Secrets, and Helm's records).
apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-flink
---
# For check, upgrade --dry-run, status and history.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-planner
rules:
  - apiGroups: [flink.apache.org, flinkoperator.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io, admissionregistration.k8s.io, rbac.authorization.k8s.io, apps, cert-manager.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces, nodes, serviceaccounts, configmaps, resourcequotas, services, services/proxy]
    verbs: [get, list]
  # To tell a run that is at work from one that was killed.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io, kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io]
    resources: [applications, kustomizations, helmreleases]
    verbs: [list]
  # To ask the webhook for its verdict.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:flink-webhook:443"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-planner-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
# For every command but install and uninstall. Whoever may replace an operator's roles can grant any right,
# so treat this as an administrator's role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-upgrader
rules:
  - apiGroups: [flink.apache.org, flinkoperator.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apiextensions.k8s.io, admissionregistration.k8s.io, cert-manager.io]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch]
  # To take back the webhook configurations that an upgrade added.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: ["*"]
    verbs: [get, list, create, update, patch, escalate, bind]
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts, persistentvolumeclaims]
    verbs: [get, list, create, update, patch]
  - apiGroups: [""]
    resources: [nodes, resourcequotas]
    verbs: [list]
  # For the cause of a failed start.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Flink's REST API and the webhook.
  - apiGroups: [""]
    resources: [services/proxy]
    verbs: [get, create]
  # The operator, probe pods, and jobs' children.
  - apiGroups: ["", apps, batch, policy, autoscaling, networking.k8s.io]
    resources: [pods, services, configmaps, deployments, replicasets, statefulsets, controllerrevisions, jobs,
                poddisruptionbudgets, horizontalpodautoscalers, ingresses]
    verbs: [get, list, create, update, patch, delete]
  # To read savepoints and build jobs in the pod of a rehearsal.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  - apiGroups: [argoproj.io, kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io]
    resources: [applications, kustomizations, helmreleases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-upgrader-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
---
# For rehearse and inspect alone, as in CI. Bind it with a RoleBinding in the jobs' namespace. The plugin tries its
# writes of jobs, and notes on a job that its move to Flink 2 is cleared.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-flink-rehearser
rules:
  - apiGroups: [flink.apache.org, flinkoperator.k8s.io]
    resources: ["*"]
    verbs: [get, list, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [pods/exec, services/proxy]
    verbs: [get, create]
