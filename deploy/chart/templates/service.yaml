apiVersion: v1
kind: Service
metadata:
  {{- include "matlane.metadata" . | nindent 2 }}
spec:
  # Headless: clients see every ready pod, spread their calls, and stay with one for their handles.
  clusterIP: None
  selector:
    {{- include "matlane.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
