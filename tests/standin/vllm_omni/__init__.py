"""A server that speaks in vllm-omni's wire formats. `integration/test_omni_protocol.py` checks them."""
