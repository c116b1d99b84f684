apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: barocard
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: barocard}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # On a GPU node too: decoding images is the larger part of a request.
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: barocard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: barocard}
