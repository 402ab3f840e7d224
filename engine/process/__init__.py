"""What each of Setpoint's processes needs from the system: logs, memory and privileges."""
