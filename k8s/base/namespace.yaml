apiVersion: v1
kind: Namespace
metadata:
  name: barocard
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
