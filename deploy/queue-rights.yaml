# What queues and task groups need, beyond the rights of the stock kube-scheduler.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-queues
rules:
  # Pause pods, for the members that a waiting gang lacks.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  # For the allow-preemption annotation.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-queues
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-queues}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-scheduler"}
---
# The history of past use, where the queues do not come from a ConfigMap.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-queues-history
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
  name: berth-queues-history
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-queues-history}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-scheduler"}
---
# For --queues-configmap yunikorn/yunikorn-configs. Change the names to match another.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-queues
  namespace: yunikorn
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs]
    verbs: [list, watch]
  # The history of past use.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-configs-history]
    verbs: [get, list, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-queues
  namespace: yunikorn
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-queues}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-scheduler"}
