# A CA that outlives the serving certificates, so that renewing one changes no bundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: self-signed, namespace: kubectl-flink}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: flink-webhook-ca, namespace: kubectl-flink}
spec:
  isCA: true
  commonName: flink-webhook-ca
  duration: 87600h
  secretName: flink-webhook-ca
  issuerRef: {name: self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: flink-webhook-ca, namespace: kubectl-flink}
spec:
  ca: {secretName: flink-webhook-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: flink-webhook, namespace: kubectl-flink}
spec:
  dnsNames: [flink-webhook.kubectl-flink.svc]
  secretName: flink-webhook-tls
  issuerRef: {name: flink-webhook-ca}
