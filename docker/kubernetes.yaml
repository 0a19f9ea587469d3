# An agent's job with Knockon as a native sidecar (Kubernetes 1.29 or newer).
#
# The agent's image needs Knockon installed too, for the hooks and `knockon run`. They reach the
# sidecar through its socket on the shared volume. The checks run in the sidecar, so build its image
# on top of your project's toolchain.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: knockon
    spec:
      restartPolicy: Never
      # The sidecar tells from a client's process id that the client has died.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: checkout
          image: knockon
          command: [git, clone, "https://git.example.com/team/shop.git", /work/shop]
          volumeMounts: &mounts
            - { name: work, mountPath: /work }
            - { name: state, mountPath: /state }
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
        - name: knockon
          image: knockon
          restartPolicy: Always
          args: [start, --foreground]
          workingDir: /work/shop
          env:
            - { name: KNOCKON_HOME, value: /state/knockon }
            - { name: KNOCKON_NAME, value: shop }
            - { name: KNOCKON_HTTP, value: "0.0.0.0:8750" }
            - name: KNOCKON_MQTT
              valueFrom:
                secretKeyRef: { name: knockon, key: mqtt-url }
            - name: KNOCKON_READ_TOKEN
              valueFrom:
                secretKeyRef: { name: knockon, key: read-token }
          ports:
            - { name: http, containerPort: 8750 }
          # The port opens once the first snapshot is stored, and only then does the agent start.
          startupProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
            failureThreshold: 300
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          volumeMounts: *mounts
          securityContext: *confined
      containers:
        - name: agent
          image: your-agent
          command: [knockon, run, --unattended, --, claude, -p, "Round totals to the cent"]
          workingDir: /work/shop
          env:
            - { name: KNOCKON_HOME, value: /state/knockon }
          volumeMounts: *mounts
          securityContext: *confined
      volumes:
        - { name: work, emptyDir: {} }
        - { name: state, emptyDir: {} }
