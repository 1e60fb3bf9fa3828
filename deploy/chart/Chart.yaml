apiVersion: v2
name: twinrun
description: Accuracy regression tests for vLLM, as a service whose arms run in pods
version: 0.2.0
