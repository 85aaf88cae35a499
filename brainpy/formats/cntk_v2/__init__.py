"""The protobuf model format of CNTK's Python API, which brainpy only reads."""
