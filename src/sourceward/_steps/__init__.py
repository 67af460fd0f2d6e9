"""Steps, and the plan that orders them."""
