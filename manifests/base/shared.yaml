# What every installation has, wherever the server runs.
apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-flink
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Empty until the server answers, so that a server that never starts blocks nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kubectl-flink
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kubectl-flink
