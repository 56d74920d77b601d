"""The region skeleton: proposals, and heads that look at each."""
