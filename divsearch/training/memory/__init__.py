"""The memory plan: what a run will hold on each device, worked out before any weights load."""
