"""Pictures, tables and pages. Plain data comes in; nothing here imports JAX or uses pyplot."""
