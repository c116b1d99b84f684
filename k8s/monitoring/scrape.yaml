apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: barocard
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: barocard}
  endpoints:
    - port: http
      interval: 30s
      authorization:
        credentials: {name: barocard-prometheus, key: key}
