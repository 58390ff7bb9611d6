# For /etc/kubernetes/manifests on a kubeadm control plane, in place of kube-scheduler.yaml.
# The kubelet starts it, so it needs no other scheduler.
apiVersion: v1
kind: Pod
metadata:
  name: berth
  namespace: kube-system
  labels: {component: kube-scheduler, tier: control-plane}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  securityContext:
    # Only root may read kubeadm's scheduler.conf.
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: berth
      image: berth:0.1.0
      args:
        - run
        - --kubeconfig=/etc/kubernetes/scheduler.conf
        - --authentication-kubeconfig=/etc/kubernetes/scheduler.conf
        - --authorization-kubeconfig=/etc/kubernetes/scheduler.conf
        - --bind-address=127.0.0.1
        - --leader-elect=true
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: 10259, scheme: HTTPS}
        timeoutSeconds: 15
        failureThreshold: 8
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: 10259, scheme: HTTPS}
        timeoutSeconds: 5
        periodSeconds: 5
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: kubeconfig
      hostPath: {path: /etc/kubernetes/scheduler.conf, type: File}
    - name: tmp
      emptyDir: {medium: Memory}
