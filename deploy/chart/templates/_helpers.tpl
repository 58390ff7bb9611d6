{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "berth.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- end }}

{{/* NAMESPACE/NAME of the lease. */}}
{{- define "berth.lease" -}}
{{- $names := .Values.schedulerNames | default list }}
{{- range .Values.config.profiles }}
{{- if not $.Values.schedulerNames }}{{ $names = append $names (.schedulerName | default "default-scheduler") }}{{ end }}
{{- end }}
{{- $replaces := or (not $names) (has "default-scheduler" $names) }}
{{- $given := .Values.config.leaderElection | default dict }}
{{- $given.resourceNamespace | default (ternary "kube-system" .Release.Namespace $replaces) }}/
{{- $given.resourceName | default (ternary "kube-scheduler" .Release.Name $replaces) }}
{{- end }}

{{/* NAMESPACE/NAME of the queues' ConfigMap, if there is one. */}}
{{- define "berth.queues" -}}
{{- if and .Values.queues .Values.queuesConfigMap }}{{ fail "set queues or queuesConfigMap, not both" }}{{ end }}
{{- if .Values.queues }}{{ .Release.Namespace }}/{{ .Release.Name }}-queues{{ else }}{{ .Values.queuesConfigMap }}{{ end }}
{{- end }}

{{/* Not empty if Berth stands in for vc-scheduler. */}}
{{- define "berth.volcanoStatus" -}}
{{- if or (.Values.formats).volcanoStatus (has "volcano" (.Values.schedulerNames | default list)) }}true{{ end }}
{{- range .Values.config.profiles }}{{ if eq (.schedulerName | default "") "volcano" }}true{{ end }}{{ end }}
{{- end }}
