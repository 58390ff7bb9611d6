{{- $formats := .Values.formats | default dict }}
{{- $admits := include "berth.volcanoStatus" . }}
{{- if or $formats.volcano $formats.volcanoQueues $admits $formats.elasticQuota $formats.upstreamGangs $formats.inferGangs }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-formats
rules:
  {{- if or $formats.volcano $formats.volcanoQueues $admits }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  {{- end }}
  {{- if $admits }}
  # A PodGroup has no status subresource.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues/status]
    verbs: [patch]
  # For root and default, if they are missing.
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [create]
  {{- end }}
  {{- if $formats.elasticQuota }}
  - apiGroups: [scheduling.x-k8s.io]
    resources: [elasticquotas]
    verbs: [list, watch]
  {{- end }}
  {{- if $formats.upstreamGangs }}
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  {{- end }}
  {{- if $formats.inferGangs }}
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-formats
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-formats}
{{ include "berth.subjects" . }}
{{- end }}
{{- if or $formats.volcanoQueues $formats.elasticQuota }}
---
# The history of past use, where the queues do not come from a ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-queues-history
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [berth-queues-history]
    verbs: [get, list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-queues-history
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-queues-history}
{{ include "berth.subjects" . }}
{{- end }}
