"""The samplers that users name, each with the warm-up that readies its chains."""
