# Trains an image model on two nodes. A restarted pod resumes from the checkpoint in the output.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    metadata:
      labels: {app.kubernetes.io/name: barocard-training}
    spec:
      subdomain: train
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        {runAsNonRoot: true, runAsUser: 1034, fsGroup: 1034, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: train
          image: barocard-training:0.1.0
          command:
            - sh
            - -ec
            - >-
              exec torchrun --nnodes 2 --nproc-per-node gpu --node-rank "$JOB_COMPLETION_INDEX"
              --master-addr train-0.train --master-port 29500 --module barocard "$@"
            - torchrun
          args:
            - train
            - /data/cohort.csv
            - --target=mpap
            - --group=patient
            - --image=image
            - --flag=ph > 20
            - --method=plr
            - --size=authors
            - --out=/data/models/plr
          env:
            - {name: HOME, value: /tmp}
            # GKE mounts the driver's libraries here, where the loader does not look by default.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: barocard-data}
        - name: tmp
          emptyDir: {}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: barocard-training}
---
# NCCL uses ephemeral ports, so allow all traffic between the training pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: train
spec:
  podSelector: &workers
    matchLabels: {app.kubernetes.io/name: barocard-training}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: *workers}]
  egress:
    - to: [{podSelector: *workers}]
