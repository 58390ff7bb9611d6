{{- /* A ServiceMonitor names the job after its Service. */}}
{{- $job := printf "job=%q, namespace=%q" .Release.Name .Release.Namespace }}
{{- if (.Values.alerts).enabled }}
{{- $groups := (.Files.Get "files/alerts.yaml" | replace `job="berth"` $job | fromYaml).groups }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range .rules }}{{ if not (has .alert $.Values.alerts.disabled) }}{{ $kept = append $kept . }}{{ end }}{{ end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.alerts.labels }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if (.Values.grafanaDashboard).enabled }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := (.Files.Get "files/panels.yaml" | fromYaml).panels }}
{{- $targets := list }}
{{- range $legend, $query := .series }}
{{- $expr := $query | replace "LEADER" "unless on (instance) leader_election_master_status{JOB} == 0" | replace "JOB" $job }}
{{- $targets = append $targets (dict "refId" (printf "Q%d" (len $targets)) "expr" $expr "legendFormat" $legend) }}
{{- end }}
{{- $place := dict "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)) "w" 8 "h" 8 }}
{{- $format := dict "defaults" (dict "unit" (.unit | default "short") "min" 0) }}
{{- $panels = append $panels (dict "id" (add1 $index) "type" "timeseries" "title" .title "datasource" $source "gridPos" $place "fieldConfig" $format "targets" $targets) }}
{{- end }}
{{- $variables := dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")) }}
{{- $name := printf "%s/%s" .Release.Namespace .Release.Name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.grafanaDashboard.labels }}
data:
  {{ .Release.Namespace }}-{{ .Release.Name }}.json: |
    {{- dict "title" (printf "Berth (%s)" $name) "uid" (sha256sum $name | trunc 12 | printf "berth-%s") "schemaVersion" 39 "refresh" "1m" "time" (dict "from" "now-6h" "to" "now") "templating" $variables "panels" $panels | toPrettyJson | nindent 4 }}
{{- end }}
