apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  config.yaml: |
    {{- $head := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
    {{- merge $head .Values.config | toYaml | nindent 4 }}
{{- with .Values.queues }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-queues
  namespace: {{ $.Release.Namespace }}
data:
  queues.yaml: |
    {{- ternary . (toYaml .) (kindIs "string" .) | nindent 4 }}
{{- end }}
