"""Takes assigned executions, runs them, and reports. It knows the rest of the system only through its link."""
