apiVersion: v1
kind: Service
metadata:
  name: barocard
  labels: {app.kubernetes.io/name: barocard}
spec:
  selector: {app.kubernetes.io/name: barocard}
  ports:
    - {name: http, port: 80, targetPort: http}
