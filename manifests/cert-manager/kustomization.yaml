# The same webhook with a certificate from cert-manager. The server reloads it, and publishes its ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - certificates.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: flink-webhook, namespace: kubectl-flink}
      spec:
        template:
          spec:
            volumes:
              - {name: tls, secret: {secretName: flink-webhook-tls}}
            containers:
              - name: webhook
                args: ["--listen", "[::]:8443", --manage, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
                volumeMounts:
                  - {name: tls, mountPath: /tls, readOnly: true}
