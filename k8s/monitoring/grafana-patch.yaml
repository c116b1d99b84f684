# A patch for kube-prometheus's Deployment `grafana`, which has no sidecar that discovers dashboards.
# kustomization.yaml does not apply it: see docs/deployment.md.
spec:
  template:
    spec:
      containers:
        - name: grafana
          volumeMounts:
            - {name: barocard-dashboard, mountPath: /grafana-dashboard-definitions/0/barocard}
      volumes:
        - name: barocard-dashboard
          configMap: {name: barocard-dashboard}
