# kubectl apply -f scripts/cluster/rayjob.yaml
# Needs the KubeRay operator, the Dockerfile's image, and a PersistentVolumeClaim named sweeps.
# Only the head mounts the claim. Applying the job again resumes the sweep.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweeper-heads
spec:
  entrypoint: >-
    python -m sweeper.launch ablation=heads preset=paper out=/sweeps resources.gpus=1 ray.wait=true
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head runs the driver and no trials
      template:
        spec:
          containers:
            - name: head
              image: sweeper:0.1.0
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: sweeps, mountPath: /sweeps}
          volumes:
            - name: sweeps
              persistentVolumeClaim: {claimName: sweeps}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: sweeper:0.1.0
                resources:
                  limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
