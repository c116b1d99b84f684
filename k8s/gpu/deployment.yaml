apiVersion: apps/v1
kind: Deployment
metadata:
  name: barocard
  namespace: barocard
spec:
  # A surge pod would stay pending on a cluster without a spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # onnxruntime-gpu has no code for a compute capability below 7.5, such as a V100's 7.0.
      # A node without these labels, from GKE and NVIDIA's feature discovery, is not excluded.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: cloud.google.com/gke-accelerator
                    operator: NotIn
                    values: [nvidia-tesla-p4, nvidia-tesla-p100, nvidia-tesla-v100]
                  - key: nvidia.com/gpu.family
                    operator: NotIn
                    values: [kepler, maxwell, pascal, volta]
      containers:
        - name: barocard
          env:
            - {name: BAROCARD_DEVICE, value: cuda}
            - {name: BAROCARD_DECODERS, value: "4"}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            # GKE mounts the driver's libraries here, where the loader does not look by default.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            - {name: CUDA_CACHE_PATH, value: /tmp/cuda}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
