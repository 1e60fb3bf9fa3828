"""From a request to a verdict: request, plan, preparation, arms and inquiries, judgement."""
