"""The operations that put a change set into the target, and the plan that each way of writing makes of them."""
