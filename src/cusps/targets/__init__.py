"""What is sampled: terms, operators and the potential that they add up to."""
