"""A seeded run of many executions through faults, and a checker of what it leaves."""
