apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  password: {{ .Values.password | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: [busybox, sh, -c, {{ printf "busybox %s" .Values.command | quote }}]
          env:
            - {name: VERSION, value: {{ .Chart.Version | quote }}}
            - {name: GREETING, value: {{ .Values.greeting | quote }}}
            - {name: DOMAIN, value: {{ .Values.domain | quote }}}
{{- if .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-hook
  annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: [busybox, sh, -c, {{ printf "busybox %s" .Values.hook | quote }}]
{{- end }}
