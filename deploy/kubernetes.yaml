# One daemon on each node with the label rewarm=true. It needs the secrets rewarm-config and rewarm-env: see docs/fleet.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rewarm
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rewarm
  namespace: rewarm
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: rewarm
  namespace: rewarm
spec:
  selector:
    app.kubernetes.io/name: rewarm
  ports:
    - name: api
      port: 7070
      targetPort: api
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rewarm
  namespace: rewarm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rewarm
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rewarm
    spec:
      serviceAccountName: rewarm
      # The service's own variables would start with REWARM_ too.
      enableServiceLinks: false
      nodeSelector:
        rewarm: "true"
      # The daemon moves its work to the other hosts first.
      terminationGracePeriodSeconds: 600
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        # Change this to the group of /dev/kvm on your nodes.
        supplementalGroups: [108]
      initContainers:
        - name: own-data
          image: &image rewarm:0.1.0
          command: [chown, "10001:10001", /var/lib/rewarm]
          securityContext:
            runAsUser: 0
          volumeMounts:
            - &data { name: data, mountPath: /var/lib/rewarm }
      containers:
        - name: rewarm
          image: *image
          args: [serve, --config, /etc/rewarm/config.toml, --log-format, json, --pause-on-exit]
          envFrom:
            - secretRef:
                name: rewarm-env
          ports:
            - name: api
              containerPort: 7070
          # Only for /dev/kvm. A device plugin that offers it can take the place of this.
          securityContext:
            privileged: true
          resources:
            requests:
              cpu: "2"
              memory: 16Gi
          # No probe of liveness: a restart would end the VMs.
          readinessProbe:
            httpGet:
              path: /health/ready
              port: api
            periodSeconds: 5
            timeoutSeconds: 3
          volumeMounts:
            - *data
            - { name: config, mountPath: /etc/rewarm, readOnly: true }
      volumes:
        - name: data
          hostPath:
            path: /var/lib/rewarm
            type: DirectoryOrCreate
        - name: config
          secret:
            secretName: rewarm-config
