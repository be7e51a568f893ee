# profilefs on every node, at /run/profilefs/profile; see profilefs-kubernetes(7).
# Point both `image` lines at your build of Containerfile.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profilefs
  namespace: kube-system
  labels:
    app.kubernetes.io/name: profilefs
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profilefs
  # A node has one daemon at a time. The keeper below holds the mount in between.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profilefs
    spec:
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: profilefs
          image: profilefs:latest
          imagePullPolicy: IfNotPresent
          args:
            - --node-name=$(NODE_NAME)
            - --keeper=/run/profilefs-keeper/socket
            # - --trust=monitoring_node-exporter-*_node-exporter
            - /run/profilefs/profile
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Records that the disk would not take wait here for the next pod.
            - name: RUNTIME_DIRECTORY
              value: /run/profilefs
          securityContext:
            privileged: true # Bidirectional propagation needs it
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          readinessProbe:
            exec:
              command: ["cat", "/run/profilefs/profile/status"]
            timeoutSeconds: 5
          volumeMounts:
            # The folder above the mount point, so that a dead mount cannot keep the pod from starting.
            - name: mount
              mountPath: /run/profilefs
              mountPropagation: Bidirectional
            - name: keeper
              mountPath: /run/profilefs-keeper
            # Labels are in containerd's database, which each distribution keeps somewhere in /var.
            - name: var
              mountPath: /var
              mountPropagation: HostToContainer
              readOnly: true
            - name: store
              mountPath: /var/lib/profilefs
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: containerd
              mountPath: /run/containerd
              mountPropagation: HostToContainer
              readOnly: true
            - name: k3s
              mountPath: /run/k3s
              mountPropagation: HostToContainer
              readOnly: true
            - name: k0s
              mountPath: /run/k0s
              mountPropagation: HostToContainer
              readOnly: true
            - name: crio
              mountPath: /run/containers
              mountPropagation: HostToContainer
              readOnly: true
      volumes:
        - name: mount
          hostPath: {path: /run/profilefs, type: DirectoryOrCreate}
        - name: keeper
          hostPath: {path: /run/profilefs-keeper, type: DirectoryOrCreate}
        - name: var
          hostPath: {path: /var, type: Directory}
        - name: store
          hostPath: {path: /var/lib/profilefs, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: containerd
          hostPath: {path: /run/containerd, type: DirectoryOrCreate}
        - name: k3s
          hostPath: {path: /run/k3s, type: DirectoryOrCreate}
        - name: k0s
          hostPath: {path: /run/k0s, type: DirectoryOrCreate}
        - name: crio
          hostPath: {path: /run/containers, type: DirectoryOrCreate}
---
# Holds the mount, and so the pods' binds of it, while the daemon's pod is replaced.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profilefs-keeper
  namespace: kube-system
  labels:
    app.kubernetes.io/name: profilefs-keeper
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profilefs-keeper
  # The new keeper takes over before the old one stops, so both DaemonSets can be updated at once.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profilefs-keeper
    spec:
      hostNetwork: true # it uses no network, and need not wait for an address
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: keeper
          image: profilefs:latest
          imagePullPolicy: IfNotPresent
          args: [--keep, --keeper=/run/profilefs-keeper/socket]
          env:
            - name: RUNTIME_DIRECTORY
              value: /run/profilefs
          securityContext:
            privileged: true # whichever of the two stops last unmounts
          resources:
            requests:
              cpu: 5m
              memory: 8Mi
          # Time for the next keeper, or the next daemon, to start and take the mount.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "20"]
          volumeMounts:
            - name: mount
              mountPath: /run/profilefs
              mountPropagation: Bidirectional
            - name: keeper
              mountPath: /run/profilefs-keeper
      volumes:
        - name: mount
          hostPath: {path: /run/profilefs, type: DirectoryOrCreate}
        - name: keeper
          hostPath: {path: /run/profilefs-keeper, type: DirectoryOrCreate}
