apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
{{- if hasKey .Values.policies "ceiling" }}{{ fail "no policy can be named ceiling" }}{{ end }}
{{- $data := deepCopy .Values.policies }}
{{- if .Values.ceiling }}{{ $_ := set $data "ceiling" .Values.ceiling }}{{ end }}
data: {{ toJson $data }}
