# Prometheus alerting rules for profilefs; see profilefs-kubernetes(7). They need no Kubernetes.
groups:
  - name: profilefs
    rules:
      - alert: ProfilefsOutage
        expr: profilefs_diagnosis_severity > 0.9
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.container }} is down: {{ $labels.rule }}"
          description: "Read containers/{{ $labels.container }}/summary on {{ $labels.instance }}."

      - alert: ProfilefsSlow
        expr: profilefs_diagnosis_severity > 0.5 <= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.container }} is held up: {{ $labels.rule }}"
          description: "Read containers/{{ $labels.container }}/summary on {{ $labels.instance }}."

      - alert: ProfilefsNodeInTrouble
        expr: profilefs_node_diagnosis_severity > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The node {{ $labels.instance }} is in trouble: {{ $labels.rule }}"
          description: "Read node/summary on {{ $labels.instance }}."

      # The second half is for a container that was killed before its first scrape.
      - alert: ProfilefsOOMKill
        expr: |
          increase(profilefs_memory_oom_kills_total[5m]) > 0
          or time() - profilefs_memory_last_oom_kill_timestamp_seconds < 300
        labels: {severity: warning}
        annotations:
          summary: "The OOM killer struck in {{ $labels.container }}"
          description: "Read node/oom_history on {{ $labels.instance }}."

      # The kubelet waits for up to 5 minutes between two runs.
      - alert: ProfilefsRestartLoop
        expr: |
          max_over_time(profilefs_restarts_total[30m])
          - min_over_time(profilefs_restarts_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.container }} restarted {{ $value }} times in 30 minutes"
          description: "Read exited/{{ $labels.container }}/summary on {{ $labels.instance }}."

      - alert: ProfilefsNotTracing
        expr: profilefs_node_info{latency_source!="bpf"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "profilefs on {{ $labels.node }} only estimates latency"
          description: "The bpf line of status says why."

      # Without `up`, it would fire for each node that has left the cluster.
      - alert: ProfilefsMissing
        expr: |
          up == 1
          and on (job, instance) last_over_time(profilefs_build_info[1d])
          unless on (job, instance) profilefs_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.instance }} no longer gets profilefs's metrics"
          description: "Check that the daemon runs, and that the exporter's mount of it answers."
