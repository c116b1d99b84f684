# Without the Prometheus operator, what is under `spec` is an ordinary rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: barocard
spec:
  groups:
    - name: barocard-service
      rules:
        - alert: BarocardDown
          expr: absent(barocard_model_info{alias="production"})
          for: 5m
          labels: {severity: critical}
          annotations: {summary: No server has a model in production.}
        - alert: BarocardProductionGone
          expr: |
            max by (model) (max_over_time(barocard_model_info{alias="production"}[6h]))
              unless max by (model) (barocard_model_info{alias="production"})
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No server has the production version of {{ $labels.model }} any more."}
        # The second operand covers a counter that was first scraped within the hour.
        - alert: BarocardOnlyErrors
          expr: |
            sum(increase(barocard_requests_total{route=~"predict|infer", status!="200"}[1h])) >= 5
              unless (
                sum(increase(barocard_requests_total{route=~"predict|infer", status="200"}[1h])) > 0
                or sum(barocard_requests_total{route=~"predict|infer", status="200"}
                  unless barocard_requests_total offset 1h))
          for: 15m
          labels: {severity: critical}
          annotations: {summary: Every prediction request of the last hour has failed.}
        - alert: BarocardKeysInvalid
          expr: max(barocard_api_keys_invalid) == 1
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "The key file is empty or unreadable, or has an invalid line."}
        # An emptied key file revokes the scraping key too, so only this can report it.
        - alert: BarocardScrapeFailing
          expr: min(up{job=~"(.+/)?barocard"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "A server cannot be scraped: check that it runs, and its key file."}
        - alert: BarocardServingFromCache
          expr: max(barocard_registry_cache_in_use) == 1
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "A server started from its local cache, which may lack a rollback."}
        - alert: BarocardFailing
          expr: |
            sum(rate(barocard_requests_total{route=~"predict|infer", status=~"5.."}[5m]))
              / sum(rate(barocard_requests_total{route=~"predict|infer"}[5m])) > 0.02
          for: 5m
          labels: {severity: critical}
          annotations: {summary: Over 2% of requests fail with a 5xx status.}
        - alert: BarocardRefusingRecords
          expr: |
            sum by (model) (increase(barocard_requests_total{route=~"predict|infer", status="422"}[1h]))
              / (sum by (model) (increase(barocard_requests_total{route=~"predict|infer"}[1h])) >= 20) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Over a quarter of requests to {{ $labels.model }} are rejected as invalid."}
        - alert: BarocardSlow
          expr: |
            histogram_quantile(0.99,
              sum by (model, le) (rate(barocard_request_seconds_bucket{route=~"predict|infer"}[5m]))) > 2.5
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "The p99 of {{ $labels.model }} is over 2.5 seconds."}
        - alert: BarocardRegistryUnreachable
          expr: min(barocard_registry_up) == 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "The registry cannot be reached, so promotions do not take effect."}
        - alert: BarocardModelStale
          expr: max by (model) (barocard_model_stale) == 1
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "{{ $labels.model }} has a promoted version that cannot be loaded, or a corrupt history."}
        - alert: BarocardAuditLost
          expr: sum(increase(barocard_audit_lines_dropped_total[15m])) > 0
          labels: {severity: warning}
          annotations: {summary: Audit lines were dropped.}
        - alert: BarocardLogUnwritable
          expr: sum(increase(barocard_log_write_errors_total[15m])) > 0
          labels: {severity: critical}
          annotations: {summary: "The prediction log could not be written, so requests got 503."}
        # Outcomes and studies are rare, so one failure must count. `increase` misses the first
        # value of a counter, which the second operand supplies for one that is new.
        - record: barocard:requests:3h
          expr: |
            sum by (route, model, status) (
              (barocard_requests_total unless last_over_time(barocard_requests_total[1h] offset 3h))
                or increase(barocard_requests_total[3h]))
        - alert: BarocardOutcomesRefused
          expr: |
            sum by (model) (barocard:requests:3h{route="outcomes", status!="200"})
              / sum by (model) (barocard:requests:3h{route="outcomes"}) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Over a quarter of the requests with outcomes for {{ $labels.model }} are refused."}
        - alert: BarocardPacsFailing
          expr: sum by (model) (barocard:requests:3h{status=~"502|504"}) >= 3
          for: 15m
          labels: {severity: critical}
          annotations: {summary: "Studies for {{ $labels.model }} cannot be fetched from the PACS."}

    # The Prometheus operator keeps 24 hours of samples by default, and a clinic needs weeks to
    # collect enough records. So these rules keep running sums that decay exponentially: at a steady
    # rate, each equals the total of its last 7 or 30 days. They run in order, and `offset 1ms`
    # selects the previous evaluation.
    - name: barocard-models
      rules:
        - record: barocard:evaluation:timestamp
          expr: vector(time())
        - record: barocard:evaluation:elapsed_days
          expr: (time() - last_over_time(barocard:evaluation:timestamp[12h] offset 1ms)) / 86400
        - record: barocard:counters:value
          expr: |
            label_replace(
              {__name__=~"barocard_(records|feature_bins|feature_out_of_range|outcomes|outcome_error|outcome_intervals|unusual_images)_total"},
              "counter", "$1", "__name__", "barocard_(.+)_total")
        # A counter that is new or was reset has increased by its whole value.
        - record: barocard:counters:increase
          expr: |
            sum by (counter, model, version, feature, bin, covered) (
              (barocard:counters:value - last_over_time(barocard:counters:value[12h] offset 1ms)) >= 0
                or barocard:counters:value)
        # The label `term` keeps `or` from dropping the old sum. A sum ends once it is negligible.
        - record: barocard:counters:7d
          expr: |
            sum without (term) (
              barocard:counters:increase{counter=~"records|feature_.+|unusual_images"}
                or label_replace(
                  last_over_time(barocard:counters:7d[12h] offset 1ms)
                    * scalar(exp(-barocard:evaluation:elapsed_days / 7)) > 0.01,
                  "term", "previous", "", ""))
        - record: barocard:counters:30d
          expr: |
            sum without (term) (
              barocard:counters:increase{counter=~"outcome.+"}
                or label_replace(
                  last_over_time(barocard:counters:30d[12h] offset 1ms)
                    * scalar(exp(-barocard:evaluation:elapsed_days / 30)) > 0.01,
                  "term", "previous", "", ""))

        - record: barocard:records:7d
          expr: sum by (model, version) (barocard:counters:7d{counter="records"})
        - record: barocard:outcomes:30d
          expr: sum by (model, version) (barocard:counters:30d{counter="outcomes"})
        # The total variation distance between the live and training histograms.
        - record: barocard:feature_drift:7d
          expr: |
            sum by (model, version, feature) (abs(
              sum by (model, version, feature, bin) (barocard:counters:7d{counter="feature_bins"})
                / on (model, version) group_left () (barocard:records:7d > 0)
              - max by (model, version, feature, bin) (barocard_feature_training_share)
            )) / 2
        - record: barocard:outcome_mae:30d
          expr: |
            sum by (model, version) (barocard:counters:30d{counter="outcome_error"})
              / (barocard:outcomes:30d > 0)
        - record: barocard:outcome_coverage:30d
          expr: |
            sum by (model, version) (barocard:counters:30d{counter="outcome_intervals", covered="true"})
              / (sum by (model, version) (barocard:counters:30d{counter="outcome_intervals"}) > 0)

        # A sum outlives its version, so each alert also requires a gauge of a loaded version.
        - alert: BarocardDrift
          expr: barocard:feature_drift:7d > 0.2 and on (model, version) barocard:records:7d >= 200
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "The distribution of {{ $labels.feature }} differs from the training data of {{ $labels.model }}."}
        - alert: BarocardOutOfRange
          expr: |
            sum by (model, version, feature) (barocard:counters:7d{counter="feature_out_of_range"})
              / on (model, version) group_left () (barocard:records:7d >= 100) > 0.1
              and on (model, version) barocard_model_info
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "Over 10% of the values of {{ $labels.feature }} are outside the training range."}
        - record: barocard:unusual_image_fraction:7d
          expr: |
            sum by (model, version) (barocard:counters:7d{counter="unusual_images"})
              / (barocard:records:7d > 0)
        - alert: BarocardUnusualImages
          expr: |
            barocard:unusual_image_fraction:7d > 0.2 and barocard:records:7d >= 40
              and on (model, version) barocard_model_info
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "Over 20% of the images sent to {{ $labels.model }} are unlike its training images."}
        - alert: BarocardErrorGrew
          expr: |
            barocard:outcome_mae:30d > 1.5 * max by (model, version) (barocard_training_mae)
              and barocard:outcomes:30d >= 40
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "The live error of {{ $labels.model }} is over 1.5 times that in training."}
        - alert: BarocardCoverageFell
          expr: |
            barocard:outcome_coverage:30d < 0.75 and barocard:outcomes:30d >= 40
              and on (model, version) barocard_model_info
          for: 1h
          labels: {severity: warning}
          annotations: {summary: "The 90% intervals of {{ $labels.model }} cover under 75% of measurements."}
