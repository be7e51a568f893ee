# For `promtool test rules`. Each alert has a case in which it fires, and ones in which it must not.
rule_files: [../../packaging/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: profilefs_diagnosis_severity{instance="n", container="a", rule="frozen"}
        values: 0.95x20
      - series: profilefs_diagnosis_severity{instance="n", container="b", rule="cpu_throttled"}
        values: 0.9x20
      - series: profilefs_diagnosis_severity{instance="n", container="mild", rule="cpu_throttled"}
        values: 0.5x20
      - series: profilefs_diagnosis_severity{instance="n", container="brief", rule="slow_peer"}
        values: _x7 0.8x4 stale
      - {series: 'profilefs_node_diagnosis_severity{instance="n", rule="disk_full"}', values: 1x20}
      - {series: 'profilefs_node_diagnosis_severity{instance="n", rule="mild"}', values: 0.5x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: ProfilefsNodeInTrouble}
      - eval_time: 10m
        alertname: ProfilefsNodeInTrouble
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", rule: disk_full}
            exp_annotations:
              summary: "The node n is in trouble: disk_full"
              description: Read node/summary on n.
      - {eval_time: 1m, alertname: ProfilefsOutage}
      - eval_time: 10m
        alertname: ProfilefsOutage
        exp_alerts:
          - exp_labels: {severity: critical, instance: "n", container: a, rule: frozen}
            exp_annotations:
              summary: "a is down: frozen"
              description: Read containers/a/summary on n.
      - {eval_time: 9m, alertname: ProfilefsSlow}
      - eval_time: 10m
        alertname: ProfilefsSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", container: b, rule: cpu_throttled}
            exp_annotations:
              summary: "b is held up: cpu_throttled"
              description: Read containers/b/summary on n.

  - interval: 1m
    input_series:
      - {series: 'profilefs_memory_oom_kills_total{instance="n", container="old"}', values: 2x30}
      - series: profilefs_memory_oom_kills_total{instance="n", container="known"}
        values: 0x9 1x20
      - series: profilefs_memory_oom_kills_total{instance="n", container="new"}
        values: _x20 1x10
      - series: profilefs_memory_last_oom_kill_timestamp_seconds{instance="n", container="new"}
        values: _x20 1190x10
      - series: profilefs_memory_oom_kills_total{instance="n", container="back"}
        values: _x20 1x10
      - series: profilefs_memory_last_oom_kill_timestamp_seconds{instance="n", container="back"}
        values: _x20 60x10
    alert_rule_test:
      - {eval_time: 2m, alertname: ProfilefsOOMKill}
      - eval_time: 12m
        alertname: ProfilefsOOMKill
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", container: known}
            exp_annotations:
              summary: The OOM killer struck in known
              description: Read node/oom_history on n.
      - eval_time: 21m
        alertname: ProfilefsOOMKill
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", container: new}
            exp_annotations:
              summary: The OOM killer struck in new
              description: Read node/oom_history on n.
      - {eval_time: 28m, alertname: ProfilefsOOMKill}

  - interval: 1m
    input_series:
      - series: profilefs_restarts_total{instance="n", container="loop"}
        values: 5x5 6x5 7x5 8x10 stale
      - {series: 'profilefs_restarts_total{instance="n", container="once"}', values: 7x4 8x55}
    alert_rule_test:
      - eval_time: 20m
        alertname: ProfilefsRestartLoop
        exp_alerts:
          - exp_labels: {severity: warning, instance: "n", container: loop}
            exp_annotations:
              summary: loop restarted 3 times in 30 minutes
              description: Read exited/loop/summary on n.
      - {eval_time: 45m, alertname: ProfilefsRestartLoop}

  - interval: 1m
    input_series:
      - {series: 'profilefs_node_info{node="a", latency_source="bpf"}', values: 1x20}
      - {series: 'profilefs_node_info{node="b", latency_source="schedstat"}', values: 1x20}
      - {series: 'up{instance="well"}', values: 1x20}
      - {series: 'profilefs_build_info{instance="well"}', values: 1x20}
      - {series: 'up{instance="lost"}', values: 1x20}
      - {series: 'profilefs_build_info{instance="lost"}', values: 1x2 stale}
      - {series: 'up{instance="left"}', values: 1x2 stale}
      - {series: 'profilefs_build_info{instance="left"}', values: 1x2 stale}
      - {series: 'up{instance="never"}', values: 1x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: ProfilefsNotTracing
        exp_alerts:
          - exp_labels: {severity: info, node: b, latency_source: schedstat}
            exp_annotations:
              summary: profilefs on b only estimates latency
              description: The bpf line of status says why.
      - {eval_time: 10m, alertname: ProfilefsMissing}
      - eval_time: 16m
        alertname: ProfilefsMissing
        exp_alerts:
          - exp_labels: {severity: warning, instance: lost}
            exp_annotations:
              summary: The exporter on lost no longer gets profilefs's metrics
              description: Check that the daemon runs, and that the exporter's mount of it answers.
