# Stops users from naming someone else in the annotation that queues' ACLs and limits read.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-user-annotation
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, replicationcontrollers]
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, replicasets, statefulsets, daemonsets]
      - apiGroups: [batch]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [jobs, cronjobs]
  variables:
    # The annotation's text after the request and before it, wherever this kind keeps its pods' metadata.
    - name: texts
      expression: >-
        [dyn(object), dyn(oldObject)].map(o, o == null ? '' : (
          request.kind.kind == 'Pod' ? o.?metadata
          : request.kind.kind == 'CronJob' ? o.?spec.?jobTemplate.?spec.?template.?metadata
          : o.?spec.?template.?metadata
        ).?annotations[?'yunikorn.apache.org/user.info'].orValue(''))
    - name: text
      expression: string(variables.texts[0])
    - name: allowed
      expression: >-
        variables.text == variables.texts[1]
        || authorizer.group('berth').resource('users').namespace(request.namespace).check('attest').allowed()
    # CEL cannot parse JSON, so only one unambiguous form is accepted.
    - name: wellFormed
      expression: >-
        variables.text.matches(
          r'^\s*\{\s*"user"\s*:\s*"[^"\\]+"\s*' +
          r'(,\s*"groups"\s*:\s*\[\s*("[^"\\]+"\s*(,\s*"[^"\\]+"\s*)*)?\]\s*)?\}\s*$')
    - name: words
      expression: variables.text.findAll('"[^"]+"').map(word, word.substring(1, word.size() - 1))
  validations:
    - expression: variables.allowed || variables.text != '' || request.kind.kind != 'Pod'
      message: yunikorn.apache.org/user.info cannot be removed from a pod
    - expression: variables.allowed || variables.text == '' || variables.wellFormed
      message: 'yunikorn.apache.org/user.info must have the form {"user": "NAME", "groups": ["GROUP"]}'
    - expression: >-
        variables.allowed || !variables.wellFormed || (
          variables.words[1] == request.userInfo.username
          && variables.words.all(index, word, index < 3 || word in request.userInfo.groups))
      reason: Forbidden
      message: yunikorn.apache.org/user.info may name only you, and groups that you are in
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-user-annotation
spec:
  policyName: berth-user-annotation
  validationActions: [Deny]
---
# Bind this to whatever creates pods on behalf of users, such as an operator or a job portal.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-attest-users
rules:
  - apiGroups: [berth]
    resources: [users]
    verbs: [attest]
---
# Kubernetes' own controllers copy the annotation from workloads, where it has been checked.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-attest-users
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-attest-users}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-controller-manager"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts:kube-system"}
